"""Models that load Hugging Face weights: T5 and Llama, with their relatives."""
