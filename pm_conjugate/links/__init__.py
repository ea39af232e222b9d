"""Links: the forms in which a parameter may depend on unknowns, proved from its expression."""
