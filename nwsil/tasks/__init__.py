"""One module for each task: its settings, its data, its model, and restoring a trained run."""
