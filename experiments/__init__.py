"""Scripts that write reports/. Run each from the repository's root: python -m experiments.NAME."""
