"""Builders emit ordinary PyMC variables, and hold no inference."""
