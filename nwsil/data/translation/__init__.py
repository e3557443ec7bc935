"""Parallel text, and its cache of token ids."""
