"""Checks of draws, and plots, through ArviZ."""
