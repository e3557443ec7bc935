"""Text without inputs: corpora, sentences in two styles, and the synthetic oracle."""
