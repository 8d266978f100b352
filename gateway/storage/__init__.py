"""Where objects live. Only `proxy`, `public` and `maintenance` use a store directly."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from gateway.storage.embedded.store import EmbeddedStore
from gateway.storage.store import Store


def open_store(
    url: str | None, folder: Path, *, probe: bool = True
) -> AbstractAsyncContextManager[Store]:
    """Opens the store at `url`, or with None the embedded one in `folder`.

    The probe writes to a bucket, to see that it honours conditions. A reader can do without it,
    and then also leaves an embedded store in the format that it has.
    """
    if url is None:
        return EmbeddedStore.open(folder, upgrade=probe)
    from gateway.storage.s3.store import S3Store  # Only its users should load obstore.

    return S3Store.open(url, folder, probe=probe)
