"""Data sets from TensorFlow Datasets, which is imported on first use."""
