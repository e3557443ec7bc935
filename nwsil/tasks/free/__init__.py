"""Generation without an input."""
