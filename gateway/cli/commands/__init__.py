"""Each command: its options, its help, and what it prints."""
