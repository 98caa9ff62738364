"""Whether the reject rate holds where data is scarce, wrong or uneven. Each module gives its sections and results."""
