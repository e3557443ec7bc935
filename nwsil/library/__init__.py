"""The trainer's methods as single calls, for a user's own model, tokenizer and loop."""
