"""Rewards for sentences, computed on the device."""
