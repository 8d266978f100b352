"""A site's versions and unfinished operations, as its head and its journals tell them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from gateway.concurrency import for_each
from gateway.maintenance.inventory import entries_under, folders_under, read_record, read_with
from gateway.publishing.commit.history import AnyHead, Replaced
from gateway.site.index import index_id
from gateway.site.keys import HISTORY, JOURNAL, LEDGER, Address, site_decided_by
from gateway.site.ledger import Ledger
from gateway.site.records import Head, Record, SiteRecord, decode, parse_head
from gateway.storage.store import Entry, Store
from signer import Condition, Refusal

T = TypeVar("T")
M = TypeVar("M", bound=Record)

_DAY = 86_400


def seconds_of(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def head_in(key: str, body: bytes) -> Head | SiteRecord | None:
    """None if it is invalid."""
    address = site_decided_by(key)
    try:
        return parse_head(body, address) if address else None
    except Refusal:
        return None


def index_id_of(head: AnyHead | None) -> str | None:
    """Where the version's index is, if it is packed."""
    return index_id(head) if isinstance(head, Head) and head.site else None


async def read_ledger(store: Store, address: Address) -> tuple[Ledger, Condition]:
    ledger, unchanged = await read_record(store, LEDGER(*address), Ledger)
    return ledger or Ledger(), unchanged


@dataclass
class History:
    head: AnyHead | None
    owners: list[str]  # Until there is a v2 head, any token with the site's key8 may own it.
    committed: dict[int, AnyHead] = field(default_factory=dict)  # This has the head too.
    prepared: list[Head] = field(default_factory=list)  # These could still commit.
    receipt_times: dict[int, float] = field(default_factory=dict)

    @property
    def revision(self) -> int:
        return self.head.revision if self.head else 0

    def has_expired(self, revision: int, ledger: Ledger) -> bool:
        """Whatever a ledger says, the live version stays."""
        return revision < self.revision and ledger.has_expired(revision)

    def kept(self, ledger: Ledger) -> Iterator[AnyHead]:
        """The versions that have not expired, and those that could still be committed."""
        for head in (*self.committed.values(), *self.prepared):
            if head.site and not self.has_expired(head.revision, ledger):
                yield head

    def due_to_expire(self, ledger: Ledger, now: float, grace: float) -> list[int]:
        """A version's age counts from when it was replaced, since it was in use until then."""
        policy = ledger.retention
        if policy is None or not (policy.last or policy.days):
            return []
        versions = sorted(
            revision
            for revision, head in self.committed.items()
            if head.site and revision <= self.revision and not ledger.has_expired(revision)
        )
        min_age = max(grace, (policy.days or 0) * _DAY)
        return [
            revision
            for revision in versions[: -policy.last if policy.last else None]
            if revision < self.revision and max(0, now - self._replaced_at(revision)) >= min_age
        ]

    def _replaced_at(self, revision: int) -> float:
        """A tombstone has no time, but the receipt of what it replaced was stored just before."""
        successor = self.committed.get(revision + 1)
        if successor and successor.site:
            return seconds_of(successor.site.updated_at)
        return self.receipt_times[revision]


class Journals:
    """It remembers the records that never change, so that reading a history again costs little."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Any] = {}

    async def record(self, key: str, model: type[M]) -> M | None:
        return await self._read(key, lambda body: model.from_wire(decode(body)))

    async def history(self, address: Address) -> History:
        """The head comes first, because a head's receipt is stored before it is replaced."""
        parse = partial(parse_head, address=address)
        head, _ = await read_with(self._store, address.head_key, parse)
        if isinstance(head, Head):
            history = History(head, [head.owner_digest])
        else:
            history = History(head, await folders_under(self._store, f"ops/{address.key8}"))
        for owner in history.owners:
            await self._add_operations(history, owner, address.slug)
        if head:
            history.committed[head.revision] = head
        if isinstance(head, Head):
            await self._add_v1_head(history, head)
        return history

    async def _add_operations(self, history: History, owner: str, slug: str) -> None:
        async def add(entry: Entry) -> None:
            if (head := await self.record(entry.key, Head)) is None:
                return
            if entry.key.endswith("/receipt.json"):
                history.committed[head.revision] = head
                history.receipt_times[head.revision] = entry.written_at
            elif head.revision > history.revision:
                history.prepared.append(head)

        furthest: dict[str, Entry] = {}
        for entry in await entries_under(self._store, JOURNAL.prefix(owner, slug)):
            fields = JOURNAL.parse(entry.key)
            if fields and fields[3] in ("prepared", "receipt"):  # They are listed in this order.
                furthest[fields[2]] = entry
        await for_each(furthest.values(), add)

    async def _add_v1_head(self, history: History, head: Head) -> None:
        """A v1 head has no receipt. The note that stands in for one precedes all the receipts."""
        revision = min(history.committed) - 1
        if revision:
            key = HISTORY(head.owner_digest, head.slug, revision)
            note = await self.record(key, Replaced)
            if note and isinstance(note.head, SiteRecord):
                history.committed[revision] = note.head
                listed = await self._store.entries(key.removesuffix("json"), 1)
                history.receipt_times[revision] = listed[0].written_at

    async def _read(self, key: str, parse: Callable[[bytes], T]) -> T | None:
        record: T | None = self._known.get(key)
        if record is None:
            record = self._known[key] = (await read_with(self._store, key, parse))[0]
        return record
