"""Daily limits on self-registered tokens and on client addresses. Days are counted in UTC.

A counter is one key, which the Worker's API server adds to as well. R2 takes one write a second to
a key, so we add to it ahead of need, a block at a time, and spend from the block:

    q/<scope>/<day>/<name>        the counter, which is never less than what has been spent
    q/<scope>/<day>/<name>.<n>    what was left of our blocks after the nth spending

A balance is written once, after the one before it, so no two workers can spend the same units.
"""

import hashlib
import secrets
import time
from typing import Annotated

from cachetools import LRUCache
from pydantic import Field

from gateway.concurrency import Semaphores, swap_attempts
from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.publishing.access.actor import Actor
from gateway.site.keys import COUNTER
from gateway.site.records import V1, Record
from gateway.versions.records import Records
from signer import ABSENT

PER_NAMESPACE = {
    "operations": 240,
    "deletes": 120,
    "publishes": 60,
    "emitted_bytes": 512 * 2**20,
    "uploads": 40,
    "vaults": 60,
    "vault_bytes": 1280 * 2**20,
    "drafts": 600,
    "previews": 120,
    "members": 20,
    "collections": 20,
    "passwords": 20,
}
PER_ADDRESS = {"publishes": 120, "token_mints": 8}

_MAX_UNBANKED_COUNTERS = 10_000


class Counter(Record):
    n: Annotated[int, Field(ge=0)]
    d: str


class Balance(Record):
    v: V1
    number: Annotated[int, Field(ge=0)]
    left: Annotated[int, Field(ge=0)]
    nonce: str  # A writer whose reply was lost recognises its own record by this.


class Counters:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._turns = Semaphores()
        # These units were added to a counter and are in no balance yet. If a spending fails, they
        # stay here for the next one, since the counter would otherwise run out too early.
        self._unbanked = LRUCache[str, int](_MAX_UNBANKED_COUNTERS)

    async def spend(self, scope: str, name: str, amount: int, limit: int) -> None:
        day = time.strftime("%Y%m%d", time.gmtime())
        key = COUNTER(scope, day, name)

        async def attempt() -> bool:
            last = await self._last_balance(key)
            if (lacking := amount - last.left - self._unbanked.get(key, 0)) > 0:
                counter, unchanged = await self._records.read_versioned(key, Counter)
                total = lacking + (counter.n if counter else 0)
                if total > limit:
                    raise _spent(scope, name, limit)
                # Blocks shrink near the limit, so that one worker leaves units for the others.
                ahead = min(limit // 4, (limit - total) // 2)
                if not await self._records.swap(key, Counter(n=total + ahead, d=day), unchanged):
                    return False
                self._unbanked[key] = self._unbanked.get(key, 0) + lacking + ahead
            # The units are put back only if the balance is known not to hold them.
            units = self._unbanked.pop(key, 0)
            banked = await self._append_balance(key, last, last.left + units - amount)
            if units and not banked:
                self._unbanked[key] = units
            return banked

        # Requests take turns, so that only whole workers race for a counter.
        async with self._turns.of(key):
            async for _ in swap_attempts():
                if await attempt():
                    return
        raise BackendError("The quota could not be counted")

    async def _last_balance(self, counter_key: str) -> Balance:
        if not (keys := await self._records.keys(f"{counter_key}.")):
            return Balance(v=1, number=0, left=0, nonce="")
        if balance := await self._records.read(keys[-1], Balance):
            return balance
        raise DamagedObject(f"{keys[-1]} is listed, but is not there")

    async def _append_balance(self, counter_key: str, last: Balance, left: int) -> bool:
        balance = Balance(v=1, number=last.number + 1, left=left, nonce=secrets.token_hex(8))
        key = f"{counter_key}.{balance.number:06}"
        acknowledged = await self._records.swap(key, balance, ABSENT)
        return bool(acknowledged) or await self._records.read(key, Balance) == balance


class Quota:
    """The counters that one request is held to."""

    def __init__(self, counters: Counters, address: str, actor: Actor | None = None) -> None:
        self._counters = counters
        self._limits: dict[str, dict[str, int]] = {}
        if actor and not actor.trusted:
            self._limits[f"key8/{actor.namespace.key8}"] = PER_NAMESPACE
        if not (actor and actor.trusted):
            self._limits[f"ip/{hashlib.sha256(address.encode()).hexdigest()[:16]}"] = PER_ADDRESS

    async def spend(self, name: str, amount: int = 1) -> None:
        for scope, limits in self._limits.items():
            if name in limits:
                await self._counters.spend(scope, name, amount, limits[name])


def _spent(scope: str, name: str, limit: int) -> PublishError:
    whose = "address" if scope.startswith("ip/") else "token"
    message = f"This {whose} is at its daily quota of {limit:,} {name.replace('_', ' ')}"
    return PublishError(Problem.RATE_LIMITED, message)
