"""From a store's name to the store."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from gateway.storage.embedded import EmbeddedStore
from gateway.storage.errors import StoreError
from gateway.storage.store import Store


def open_store(url: str | None, folder: Path) -> AbstractAsyncContextManager[Store]:
    """The store at `url`, or with None the embedded one in `folder`."""
    if url is not None:
        raise StoreError(f"{url} names no known kind of store")
    return EmbeddedStore.open(folder)
