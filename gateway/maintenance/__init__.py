"""Work on a store with no gateway in between: checking it, copying it and reclaiming its space."""
