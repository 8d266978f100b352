"""Keeps a worker's record of the day's traffic up to date."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from gateway.concurrency import in_chunks
from gateway.server.tasks import repeating
from gateway.site.keys import TRAFFIC
from gateway.site.traffic import Tally, date_of, encode_record
from gateway.storage.store import Store
from gateway.versions.direct import BINARY, StoreRecords

_WRITE_SECONDS = 60
_LAST_WRITE_SECONDS = 6  # With the time for requests to finish, this is within a stop's usual 30 s.


class TrafficRecorder:
    """Answers are counted in `recent`. They belong to the day on which they are first written."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.recent = Tally()
        self._records = StoreRecords(store)
        self._clock = clock
        self._date = self._key = ""
        self._day = Tally()
        self._is_stored = True

    def recording(self, catch_up: Callable[[], None]) -> AbstractAsyncContextManager[None]:
        """Writes once a minute and at the block's end. `catch_up` first completes `recent`."""

        async def write() -> None:
            catch_up()
            await self.write()

        return repeating(write, _WRITE_SECONDS, _LAST_WRITE_SECONDS)

    async def write(self) -> None:
        """Stores whatever is new. After a failure, the next call makes up for it."""
        if (today := date_of(self._clock())) != self._date:
            await self._store_day()
            self._date, self._key, self._day = today, TRAFFIC(today, secrets.token_hex(8)), Tally()
        if rows := self.recent.take():
            self._is_stored = False
            await asyncio.to_thread(self._day.add, rows)
        await self._store_day()

    async def _store_day(self) -> None:
        if not self._is_stored:
            body = await asyncio.to_thread(encode_record, self._day)
            await self._records.write(self._key, in_chunks(body), BINARY, None)
            self._is_stored = True
