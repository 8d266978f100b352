"""Work on a whole store, with no gateway in between: checking it, and copying it."""
