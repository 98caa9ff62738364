"""Guides and baselines side by side, on the same features and splits."""
