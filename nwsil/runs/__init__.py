"""What a run keeps on disk: its manifest, checkpoints, logs, results and lock."""
