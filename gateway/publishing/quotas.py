"""Daily limits on those whom the operator has not vouched for. A day is UTC's."""

import asyncio
import hashlib
import random
import time
from typing import Annotated

from pydantic import Field

from gateway.publishing.actor import Actor
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.records import Records
from gateway.site.records import Record

PER_NAMESPACE = {
    "publishes": 60,
    "emitted_bytes": 512 * 2**20,
    "uploads": 40,
    "vaults": 60,
    "vault_bytes": 1280 * 2**20,
    "drafts": 600,
    "previews": 120,
    "members": 20,
}
PER_ADDRESS = {"publishes": 120, "token_mints": 8}

_ATTEMPTS = 12


class Counter(Record):
    n: Annotated[int, Field(ge=0)]
    d: str


class Quota:
    def __init__(self, records: Records, address: str, actor: Actor | None = None) -> None:
        self._records = records
        self._limits: dict[str, dict[str, int]] = {}
        if actor and not actor.trusted:
            self._limits[f"key8/{actor.namespace.key8}"] = PER_NAMESPACE
        if not (actor and actor.trusted):
            self._limits[f"ip/{hashlib.sha256(address.encode()).hexdigest()[:16]}"] = PER_ADDRESS

    async def spend(self, name: str, amount: int = 1) -> None:
        for scope, limits in self._limits.items():
            if name in limits:
                await self._add(scope, name, amount, limits[name])

    async def _add(self, scope: str, name: str, amount: int, limit: int) -> None:
        day = time.strftime("%Y%m%d", time.gmtime())
        key = f"q/{scope}/{day}/{name}"
        for attempt in range(_ATTEMPTS):
            counter, unchanged = await self._records.read_versioned(key, Counter)
            total = amount + (counter.n if counter else 0)
            if total > limit:
                whose = "address" if scope.startswith("ip/") else "token"
                message = (
                    f"This {whose} is at its daily quota of {limit:,} {name.replace('_', ' ')}"
                )
                raise PublishError(Problem.RATE_LIMITED, message)
            if await self._records.swap(key, Counter(n=total, d=day), unchanged):
                return
            await asyncio.sleep(random.uniform(0, 0.02 * attempt))
        raise PublishError(Problem.STORAGE_UNAVAILABLE, "The quota could not be counted")
