"""Worked examples on real data. Run them with `python -m case_studies [name ...]`."""
