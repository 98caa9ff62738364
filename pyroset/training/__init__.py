"""From split images and settings to a fitted model."""
