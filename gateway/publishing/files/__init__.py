"""How a site's files get from a folder into storage."""
