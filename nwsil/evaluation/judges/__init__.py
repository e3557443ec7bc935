"""Metrics that no reward is built on, to tell a better text from a better-gamed score."""
