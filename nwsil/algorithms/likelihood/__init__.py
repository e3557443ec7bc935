"""Maximum likelihood, and its smoothed losses."""
