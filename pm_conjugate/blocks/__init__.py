"""Blocks: unknowns that integrate out together, with the factors in which they appear."""
