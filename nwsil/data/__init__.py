"""Readers, tokenizers, word vectors and batches. Host side, NumPy only."""
