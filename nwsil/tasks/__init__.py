"""Tasks: each joins data, a model, reward tables and metrics."""
