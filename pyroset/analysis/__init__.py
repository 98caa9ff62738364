"""Judging models: evaluate one, compare guides, and diagnose the inference."""
