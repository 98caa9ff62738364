"""Putting a fitted model to work."""
