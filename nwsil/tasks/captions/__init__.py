"""Captioning images and videos."""
