"""What a site is. Nothing here does I/O."""
