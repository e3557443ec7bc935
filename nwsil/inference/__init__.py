"""Using a trained run without its data."""
