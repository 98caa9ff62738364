"""Frozen, deterministic maps from images to features."""
