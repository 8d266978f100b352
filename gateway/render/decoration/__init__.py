"""Adds a site's snippets and style classes to its pages."""
