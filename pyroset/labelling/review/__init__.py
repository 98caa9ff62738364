"""The page of `pyroset review`, and the server behind it."""
