"""A pretrained model as files: finding and checking them, its tokenizer and its prompt."""
