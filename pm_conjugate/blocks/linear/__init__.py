"""Weighted least squares in square-root form, on which the Gaussian blocks stand.

`equation` turns a residual into `rows`, `reduction` shrinks these once, and `system` solves them
for any number of values of their scales.
"""
