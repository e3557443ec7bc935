"""Objectives: one likelihood, and the weights that each method gives it."""
