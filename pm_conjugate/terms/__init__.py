"""How each distribution depends on one of its parameters. No term names a prior."""
