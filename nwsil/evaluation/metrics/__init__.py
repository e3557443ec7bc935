"""The metrics that need no model of their own to be downloaded."""
