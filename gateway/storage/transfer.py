"""A stored body on its way to somewhere else."""

import hashlib

from gateway.storage.spool import Spool
from gateway.storage.store import Stored


async def fill(spool: Spool, stored: Stored) -> None:
    async for chunk in stored.chunks():
        await spool.add(chunk)
    await spool.finish()


async def sha256_of(stored: Stored) -> str:
    digest = hashlib.sha256()
    async for chunk in stored.chunks():
        digest.update(chunk)
    return digest.hexdigest()
