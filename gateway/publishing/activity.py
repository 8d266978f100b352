"""Who changed what, and when. It is read from the records that the changes themselves made.

Each site has two logs: its heads, and the events of its ledger and domains. They are merged, the
newest first, and a cursor says how far each has been shown.
"""

import heapq
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import Field

from gateway.concurrency import for_each
from gateway.errors import DamagedObject
from gateway.publishing.signed import SignedRecords
from gateway.site.domains import DomainTable
from gateway.site.events import Author, Event, countdown
from gateway.site.keys import DOMAINS, EVENT, Address
from gateway.site.records import AnyHead, Record
from gateway.versions.site import SiteReader

_EVENTS = "_"  # In a cursor this stands for all events, and a slug for that site's heads.
_ACTIONS = {"restore": "rollback", "patch": "patch", "content": "patch"}


class ActivityEntry(Record):
    at: str | None = Field(description="Null for a deletion that recorded no time")
    action: Literal[
        "publish", "rollback", "promote", "patch", "delete",
        "preview", "protect", "domain", "retention", "purge", "member", "damaged",
    ]  # fmt: skip
    by: Author | None = Field(description="Null if it was not recorded")
    slug: str | None = Field(description="Null if it concerns the whole namespace")
    revision: int | None = Field(None, description="The one that it made, if any")
    details: dict[str, Any] = Field(description="What changed")


class _Item(NamedTuple):
    order: str  # the newest sorts first
    log: str
    position: str
    entry: Callable[[], Awaitable[ActivityEntry]]


_Log = AsyncGenerator[_Item]


async def read_activity(
    records: SignedRecords,
    sites: Sequence[Address],
    others: Sequence[ActivityEntry],
    cursor: Mapping[str, str],
    limit: int,
) -> tuple[list[ActivityEntry], dict[str, str] | None]:
    """Returns a page of these sites' entries and the `others`, and the next page's cursor."""
    batch, after = limit // max(len(sites), 1) + 1, cursor.get(_EVENTS, "")
    domains = await records.read(DOMAINS, DomainTable) or DomainTable()
    logs = [_given(others, after)]
    for site in (SiteReader(records, address) for address in sites):
        before = cursor.get(site.address.slug, "1" if cursor else None)  # It may be new since.
        logs.append(_or_damage(site, _heads(site, int(before) if before else None, batch), cursor))
        events = _events(site, records, domains.event, after, batch)
        logs.append(_or_damage(site, events, cursor))

    async with AsyncExitStack() as reading:
        for log in logs:
            await reading.enter_async_context(aclosing(log))
        firsts = await for_each(logs, lambda log: anext(log, None))
        waiting = sorted((item.order, number, item) for number, item in enumerate(firsts) if item)
        page: list[_Item] = []
        while waiting and len(page) < limit:
            _, number, item = heapq.heappop(waiting)
            page.append(item)
            if following := await anext(logs[number], None):
                heapq.heappush(waiting, (following.order, number, following))

    # Each log is pinned where it stands, so that no later page has what happens meanwhile.
    heads = (item for *_, item in waiting if not item.log.startswith("_"))
    reached = {item.log: str(int(item.position) + 1) for item in heads}
    reached |= {**cursor, **{item.log: item.position for item in page}}
    reached[_EVENTS] = max([after, *(item.order for item in page)])
    return await for_each(page, lambda item: item.entry()), reached if waiting else None


async def _heads(site: SiteReader, before: int | None, batch: int) -> _Log:
    present, _ = await site.head()
    start = present.revision if present and before is None else (before or 1) - 1
    if not (present and start):
        return
    async with aclosing(site.history(present, start, batch)) as heads:
        undated: list[AnyHead] = []  # Each is shown just after the version that it deleted.
        async for head in heads:
            undated.append(head)
            if at := head.site.updated_at if head.site else (await site.change(head)).at:
                for each in undated:
                    entry = partial(_entry_of, site, each)
                    yield _Item(countdown(at), each.slug, str(each.revision), entry)
                undated = []
        for each in undated:
            yield _Item("~", each.slug, str(each.revision), partial(_entry_of, site, each))


async def _entry_of(site: SiteReader, head: AnyHead) -> ActivityEntry:
    action: Any = "publish" if head.site else "delete"
    try:
        at, by, record = await site.change(head)
    except DamagedObject as error:
        return _damage(site, error)
    details = head.site.model_dump(include={"files", "bytes"}) if head.site else {}
    if record:
        action = "promote" if record.promotes else _ACTIONS.get(record.action, action)
        details |= record.model_dump(include={"label", "restores", "promotes"}, exclude_none=True)
        if record.provenance and record.provenance.commit:
            details["commit"] = record.provenance.commit
    return ActivityEntry(
        at=at, action=action, by=by, slug=head.slug, revision=head.revision, details=details
    )


async def _events(
    site: SiteReader, records: SignedRecords, of_domains: Event | None, after: str, batch: int
) -> _Log:
    """Yields a site's events. The ledger is read first, since its event is filed before it goes."""
    prefix, latest = EVENT.prefix(*site.address), ((await site.ledger()).event, of_domains)
    unfiled = {each.key: each for each in latest if each and each.key.startswith(prefix)}

    async def entry(key: str) -> ActivityEntry:
        try:
            event = unfiled.get(key) or await records.read(key, Event)
            if event is None:
                raise DamagedObject(f"{key} is missing")
        except DamagedObject as error:
            return _damage(site, error)
        return ActivityEntry(**event.model_dump(include={*ActivityEntry.model_fields}))

    last, is_full = prefix + after, True
    while is_full:
        filed = await records.keys(prefix, batch, last)
        is_full = len(filed) == batch
        due = (key for key in unfiled if last < key and not (is_full and key > filed[-1]))
        for last in sorted({*filed, *due}):
            name = last.removeprefix(prefix)
            yield _Item(name, _EVENTS, name, partial(entry, last))


async def _given(entries: Sequence[ActivityEntry], after: str) -> _Log:
    """Yields the changes to members, of which several may have one time."""
    named = {
        f"{countdown(each.at or '')}-{each.details['id']}-{'revoked' not in each.details:d}": each
        for each in entries
    }
    for name in sorted(name for name in named if name > after):
        yield _Item(name, _EVENTS, name, partial(_itself, named[name]))


async def _or_damage(site: SiteReader, log: _Log, cursor: Mapping[str, str]) -> _Log:
    """Ends a log that cannot be read with an entry that says so, once."""
    try:
        async with aclosing(log):
            async for item in log:
                yield item
    except DamagedObject as error:
        if (name := f"_{site.address.slug}") not in cursor:
            yield _Item("", name, "1", partial(_itself, _damage(site, error)))


def _damage(site: SiteReader, error: DamagedObject) -> ActivityEntry:
    details = {"reason": str(error)}
    return ActivityEntry(
        at=None, action="damaged", by=None, slug=site.address.slug, details=details
    )


async def _itself(entry: ActivityEntry) -> ActivityEntry:
    return entry
