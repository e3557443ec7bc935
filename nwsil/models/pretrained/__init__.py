"""Models that load Hugging Face weights: T5, and the decoder-only families."""
