"""Condensing each past day's records of traffic into one, and finding the damaged ones.

The condensed record names those that it covers, and readers skip them. So the figures stay exact
wherever a collection stops, and in a copy that still has both.
"""

from gateway.concurrency import in_chunks, in_thread
from gateway.errors import BackendError, DamagedObject
from gateway.site.keys import CONDENSED_TRAFFIC, TRAFFIC
from gateway.site.traffic import KEPT_DAYS, date_of, encode_record, last_dates
from gateway.storage.store import Entry
from gateway.versions.direct import BINARY, StoreRecords
from gateway.versions.traffic import TrafficReader, by_date
from signer import Condition

_SETTLING_SECONDS = 3600  # for a worker whose last write of the day failed, or whose clock is late


async def condense_traffic(records: StoreRecords, now: float) -> list[Entry]:
    """Condenses the days that are over. Returns the records that are no longer needed."""
    entries, unneeded = await records.entries(TRAFFIC.prefix()), set[str]()
    oldest = last_dates(now, KEPT_DAYS)[0]
    for date, keys in by_date(entry.key for entry in entries).items():
        if date < oldest:
            unneeded.update(keys)
        elif date < date_of(now - _SETTLING_SECONDS):
            unneeded |= await _condense(records, date)
    return [entry for entry in entries if entry.key in unneeded]


async def _condense(records: StoreRecords, date: str) -> set[str]:
    """Returns the keys that the day's condensed record covers. A damaged record is given up."""
    key = CONDENSED_TRAFFIC(date)
    # It comes before the listing, so the write fails if another collector has been at work since.
    before = await records.store.stat(key)
    day = await TrafficReader(records).day(date, await records.keys(TRAFFIC.prefix(date)))
    for failure in day.failures.values():
        if not isinstance(failure, DamagedObject):
            raise failure
    merged = day.merged.union(day.keys) - {key}
    if merged == day.merged and not day.failures:
        return merged
    body = await in_thread(encode_record, day.tally, sorted(merged), day.is_incomplete)
    unchanged = Condition(before.identity if before else None)
    return merged if await records.write(key, in_chunks(body), BINARY, unchanged) else set()


async def unreadable_traffic(records: StoreRecords) -> dict[str, BackendError]:
    """Reads every record that counts, and returns the failures by key."""
    failures: dict[str, BackendError] = {}
    for date, keys in by_date(await records.keys(TRAFFIC.prefix())).items():
        failures |= (await TrafficReader(records).day(date, keys)).failures
    return failures
