"""Better labels: images worth labelling, groups of unknowns, the audit, their table, and the review page."""
