"""One file for each method. No engine names a family."""
