"""Style transfer without parallel text."""
