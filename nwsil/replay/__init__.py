"""Replay buffers and the schedule of self-imitation, as plain pytrees."""
