"""Flax Linen generators: encode an input, then step a state by one token."""
