"""From frozen draws to decisions: Eq. 3 to 5 of the paper, conformal p-values, and metrics."""
