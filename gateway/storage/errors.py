class StoreError(Exception):
    """The store failed. A change may or may not have applied, and no key is known to be absent."""


class DamagedObject(StoreError):
    """One object is not as it was written. Trying again will not help, and others may be whole."""
