"""The one reader of users' records, for the trainer, `generate` and the scorer."""
