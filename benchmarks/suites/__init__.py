"""One module for each table. Each defines `SUITE`."""
