"""A vault of Markdown notes as a site in the `hraness.wordcell.site.v1` format."""
