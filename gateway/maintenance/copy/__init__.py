"""Backing up or moving a store, which starts in `whole_store.py`."""
