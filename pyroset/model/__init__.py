"""The fitted model: its novelty scores, its pass over images, and its file."""
