class StoreError(Exception):
    """The store failed. A change may or may not have applied, and no key is known to be absent."""
