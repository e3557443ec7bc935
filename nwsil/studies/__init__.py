"""Studies: many runs from one file, ending in one table."""
