"""Who may publish, and how much."""
