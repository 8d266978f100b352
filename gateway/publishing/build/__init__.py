"""From a source to the files that visitors get."""
