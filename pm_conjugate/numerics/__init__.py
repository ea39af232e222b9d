"""Numerical methods for a log density that takes a batch of points. They know no model."""
