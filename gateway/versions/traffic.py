"""Reading the records of traffic. A day's figures are the sum of its records."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gateway.concurrency import for_each, in_thread
from gateway.errors import BackendError, DamagedObject, InvalidRecord
from gateway.site.keys import CONDENSED_TRAFFIC, TRAFFIC, Sites
from gateway.site.traffic import LENGTH_BYTES, Block, Contents, Rows, Section, Tally
from gateway.versions.records import Records, fault_in

_FIRST_READ_BYTES = 64 * 1024  # Most records are smaller, and the totals of 2,000 sites fit.
_TRIES = 3
_DAYS_AT_ONCE = 10


@dataclass
class Day:
    date: str
    keys: Sequence[str]
    tally: Tally = field(default_factory=Tally)
    merged: set[str] = field(default_factory=set)  # the keys that the condensed record covers
    failures: dict[str, BackendError] = field(default_factory=dict)  # by the record's key
    has_lost_records: bool = False  # before it was condensed

    @property
    def is_incomplete(self) -> bool:
        return self.has_lost_records or bool(self.failures)


def by_date(keys: Iterable[str]) -> dict[str, list[str]]:
    days = defaultdict[str, list[str]](list)
    for key in keys:
        if fields := TRAFFIC.parse(key):
            days[fields[0]].append(key)
    return days


@dataclass(frozen=True)
class TrafficReader:
    """Reads a scope's figures, in a number of reads that does not depend on the sites."""

    records: Records
    scope: Sites = ()
    sections: Sequence[Section] = ("totals", "paths")

    async def days(self, dates: Sequence[str], take: Callable[[Day], object]) -> None:
        """Hands each day to `take`, in no fixed order, so that few are in memory at once."""
        months = {TRAFFIC.prefix() + date[:7] for date in dates}
        keys = by_date(key for each in await for_each(months, self.records.keys) for key in each)

        async def read(date: str) -> None:
            take(await self.day(date, keys[date]))

        await for_each(dates, read, _DAYS_AT_ONCE)

    async def day(self, date: str, keys: Sequence[str]) -> Day:
        """Sums a day's records. One that cannot be read is left out, and noted as a failure."""
        day = await self._sum(Day(date, keys))
        for _ in range(_TRIES - 1):
            if day.failures:  # A worker may have replaced a record, or `gc` condensed it.
                day = await self._sum(Day(date, await self.records.keys(TRAFFIC.prefix(date))))
        return day

    async def _sum(self, day: Day) -> Day:
        async def add(key: str) -> None:
            try:
                contents, rows = await self._record(key)
            except BackendError as error:
                day.failures[key] = error
            else:
                day.tally.add(rows)
                day.merged.update(contents.merged)
                day.has_lost_records |= contents.is_incomplete

        if (condensed := CONDENSED_TRAFFIC(day.date)) in day.keys:
            await add(condensed)
        await for_each(set(day.keys) - day.merged - {condensed}, add)
        return day

    async def _record(self, key: str) -> tuple[Contents, Rows]:
        first = b""

        async def read(start: int, stop: int) -> bytes:
            if stop <= len(first):
                return first[start:stop]
            if (body := await self.records.get_range(key, start, stop)) is None:
                raise DamagedObject(f"{key} is missing")
            return body

        first, rows = await read(0, _FIRST_READ_BYTES), Rows()
        base = LENGTH_BYTES + int.from_bytes(first[:LENGTH_BYTES])
        try:
            contents = Contents.decode(zlib.decompress((await read(0, base))[LENGTH_BYTES:]))
            for section in self.sections:
                if blocks := contents.blocks(section, self.scope):
                    body = await read(base + blocks[0].start, base + blocks[-1].stop)
                    rows += await in_thread(self._rows, blocks, body)
        except zlib.error:
            raise InvalidRecord(key, "its contents cannot be unpacked") from None
        except ValueError as error:
            raise InvalidRecord(key, fault_in(error)) from None
        return contents, rows

    def _rows(self, blocks: Sequence[Block], body: bytes) -> Rows:
        at = blocks[0].start
        parts = (each.rows(body[each.start - at : each.stop - at], self.scope) for each in blocks)
        return [row for part in parts for row in part]
