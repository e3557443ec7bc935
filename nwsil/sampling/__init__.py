"""Decoding, as pure functions of a step callable."""
