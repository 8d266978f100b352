"""How a site's head moves, and what is remembered of each version."""
