"""Files of outputs and references to score."""
