"""From a store's name to the store."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from gateway.storage.embedded import EmbeddedStore
from gateway.storage.store import Store


def open_store(
    url: str | None, folder: Path, *, probe: bool = True
) -> AbstractAsyncContextManager[Store]:
    """The store at `url`, or with None the embedded one in `folder`.

    The probe writes to a bucket, to see that it honours conditions. A reader can do without.
    """
    if url is None:
        return EmbeddedStore.open(folder)
    from gateway.storage.s3 import S3Store  # so that only its users load obstore

    return S3Store.open(url, folder, probe=probe)
