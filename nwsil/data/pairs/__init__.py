"""Sources with their references: text to text, and translation."""
