"""Seeded random models, each held against a brute-force integral.

Every piece of the grammar is written twice, for PyMC and for SciPy. PyMC's logp ties the two
together at a point. The oracle integrates the SciPy side, and shares no code with the package.
"""
