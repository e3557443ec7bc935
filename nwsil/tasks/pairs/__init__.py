"""Text to text and translation."""
