"""Which blocks to integrate out, what remains, and which method suits it. All policy is here."""
