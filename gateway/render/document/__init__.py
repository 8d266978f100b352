"""A document of pages and blocks as a site."""
