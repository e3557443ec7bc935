"""Corpus metrics on text."""
