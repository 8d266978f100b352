"""Reading one site: its head, its ledger, the heads before, and the versions that they name.

Only the present head and the receipts say what was committed. Receipts are filed by operation id.
So that a page of history costs the same however long the history is, whoever replaces a head also
notes its id under its revision, in `history/`. That note is a hint. Where it is absent or wrong, as
after another API server's write, all receipts are read.
"""

import re
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from gateway.concurrency import for_each, together
from gateway.errors import DamagedObject, InvalidRecord, Problem, PublishError
from gateway.site.contract import OPERATION_ID
from gateway.site.events import Author
from gateway.site.index import Index, index_id
from gateway.site.keys import HISTORY, INDEX, JOURNAL, LEDGER, VERSION, Address
from gateway.site.ledger import Ledger
from gateway.site.records import (
    AnyHead,
    Head,
    OtherSite,
    Pointer,
    Replaced,
    SiteRecord,
    decode_head,
)
from gateway.site.version import Deletion, VersionRecord
from gateway.versions.flat import FlatVersion
from gateway.versions.packed import PackedVersion
from gateway.versions.packs import PackReader
from gateway.versions.records import Records, Versioned, fault_in
from gateway.versions.version import GoneVersion, Version
from signer import ABSENT, Code, Condition

T = TypeVar("T")

_NUMBER = re.compile("[1-9][0-9]{0,15}")
_HEADS_IN_JOURNAL = ("prepared", "receipt")


class SiteState(NamedTuple):
    """A site's head and ledger, read at about the same time."""

    head: AnyHead | None
    unchanged: Condition  # holds for as long as the head stays
    ledger: Ledger

    @property
    def revision(self) -> int:
        return self.head.revision if self.head else 0

    @property
    def live(self) -> SiteRecord | None:
        return self.head.site if self.head else None

    def has_expired(self, revision: int) -> bool:
        """Whether a version has expired. The live one stays, whatever a ledger says."""
        return revision < self.revision and self.ledger.has_expired(revision)


class HeadChange(NamedTuple):
    """What is recorded of how a head came to be. Another API server records no author."""

    at: str | None = None
    by: Author | None = None
    record: VersionRecord | None = None  # with its provenance; a deletion has none


class SiteReader:
    """Every method reads the store anew."""

    def __init__(self, records: Records, address: Address) -> None:
        self.records = records
        self.address = address
        self.packs = PackReader(records, address)

    async def head(self) -> Versioned[AnyHead]:
        key = self.address.head_key
        if (stored := await self.records.get(key, Head.size_limit)) is None:
            return Versioned(None, ABSENT)
        try:
            return Versioned(decode_head(stored.body, self.address), Condition(stored.identity))
        except ValueError as error:
            is_json = isinstance(error, ValidationError | OtherSite)
            code = Code.INVALID_SITE_HEAD if is_json else Code.INVALID_SITE_METADATA
            raise InvalidRecord(key, fault_in(error), code) from None

    async def pointer(self) -> str | None:
        """Returns the artifact that the legacy pointer names. A head hides a pointer for good."""
        pointer = await self.records.read(self.address.pointer_key, Pointer)
        return pointer.digest if pointer else None

    async def ledger(self) -> Ledger:
        return await self.records.read(LEDGER(*self.address), Ledger) or Ledger()

    async def state(self) -> SiteState:
        (head, unchanged), ledger = await together(self.head(), self.ledger())
        return SiteState(head, unchanged, ledger)

    # History

    async def journaled(self, owner: str, operation: str, name: str = "receipt") -> Head | None:
        """Returns an operation's receipt, or with the name `prepared` the head that it prepared."""
        key = JOURNAL(owner, self.address.slug, operation, name)
        head, place = await self.records.read(key, Head), (owner, self.address.slug, operation)
        if head and (head.owner_digest, head.slug, head.operation.id) != place:
            raise InvalidRecord(key, "it belongs to another operation")
        return head

    async def journal(self, owner: str) -> tuple[list[AnyHead], list[Head]]:
        """Reads all the heads that were replaced, the newest first, and all only prepared."""
        keys = await self.records.keys(JOURNAL.prefix(owner, self.address.slug))
        # A listing gives `prepared` before `receipt`, so each operation keeps its furthest record.
        records = (fields[2:] for fields in map(JOURNAL.parse, keys) if fields)
        furthest = {operation: name for operation, name in records if name in _HEADS_IN_JOURNAL}
        heads = await for_each(furthest.items(), lambda each: self.journaled(owner, *each))
        replaced: list[AnyHead] = []
        prepared: list[Head] = []
        for head, name in zip(heads, furthest.values(), strict=True):
            if head:
                (replaced if name == "receipt" else prepared).append(head)
        replaced.sort(key=attrgetter("revision"), reverse=True)
        return replaced, prepared

    async def replaced(self, owner: str, revision: int) -> AnyHead | None:
        """Returns the head that had a revision, if the note under `history/` leads to it."""
        note = await self.records.read(HISTORY(owner, self.address.slug, revision), Replaced)
        if note is None:
            return None
        head = await self.journaled(owner, note.head) if isinstance(note.head, str) else note.head
        return head if head and head.revision == revision else None

    async def with_v1_head(self, present: Head, replaced: list[AnyHead]) -> list[AnyHead]:
        """Adds the v1 head from before the oldest of these, which has a note and no receipt."""
        revision = min(head.revision for head in (present, *replaced)) - 1
        first = await self.replaced(present.owner_digest, revision) if revision else None
        return [*replaced, first] if first else replaced

    async def history(self, present: AnyHead, start: int, batch: int) -> AsyncGenerator[AnyHead]:
        """Yields revision `start` and those before it. Nothing is known before a v1 head."""
        if start >= present.revision:
            yield present
        if not isinstance(present, Head):
            return

        async def hinted(revision: int) -> AnyHead | None:
            with suppress(DamagedObject):
                return await self.replaced(present.owner_digest, revision)
            return None

        for top in range(min(start, present.revision - 1), 0, -batch):
            revisions = range(top, max(top - batch, 0), -1)
            heads = await for_each(revisions, hinted)
            for revision, head in zip(revisions, heads, strict=True):
                if head is None:
                    replaced, _ = await self.journal(present.owner_digest)
                    for each in await self.with_v1_head(present, replaced):
                        if each.revision <= revision:
                            yield each
                    return
                yield head
                if isinstance(head, SiteRecord):
                    return

    async def last_deletion(self, head: AnyHead | None) -> int:
        """Returns the revision of the latest tombstone that a ledger may not know of, or 0.

        Each of Sitegate's commits notes those before it. Another API server notes none.
        """
        if head:
            async with aclosing(self.history(head, head.revision, 1)) as heads:
                async for each in heads:
                    if each.site is None:
                        return each.revision
                    if (await self.unopened(each)).record.kind != "foreign":
                        break
        return 0

    async def change(self, head: AnyHead) -> HeadChange:
        if head.site is None:
            key = VERSION(head.owner_digest, head.slug, head.operation.id, "deletion")
            deletion = await self.records.read(key, Deletion)
            return HeadChange(deletion.at, deletion.by) if deletion else HeadChange()
        if isinstance((version := await self.unopened(head)).error, DamagedObject):
            raise version.error
        provenance = await version.provenance()
        record = version.record.model_copy(update={"provenance": provenance})
        return HeadChange(head.site.updated_at, provenance.author, record)

    # Versions

    async def unopened(self, head: AnyHead) -> GoneVersion:
        """Returns a version as far as its record tells, which is as if it had expired."""
        assert head.site
        digest = head.site.digest
        try:
            record = await self._record(_record_key(head)) or _foreign(digest)
        except DamagedObject as error:
            return GoneVersion(digest, _foreign(digest), head, self.packs, error)
        message = f"Version {head.revision} has expired, and its files are no longer kept"
        expiry = PublishError(Problem.VERSION_EXPIRED, message)
        return GoneVersion(digest, record, head, self.packs, expiry)

    async def open(self, head: AnyHead, state: SiteState | None = None) -> Version:
        """Opens the version that a head names. Only with a `state` can it be found expired."""
        assert head.site
        if state and state.has_expired(head.revision):
            return await self.unopened(head)
        if isinstance(head, SiteRecord):
            return self.open_artifact(head.digest, head)
        return await self.locate(head.site.digest, index_id(head), _record_key(head), head)

    async def locate(
        self, digest: str, index_id: str, record_key: str | None = None, head: Head | None = None
    ) -> Version:
        """Finds whether files are packed, flat or lost. A link names digest and index alike."""
        key, damage = INDEX(*self.address, index_id), list[DamagedObject]()

        async def if_whole(reading: Awaitable[T]) -> T | None:
            try:
                return await reading
            except DamagedObject as error:
                damage.append(error)
            return None

        own, index = await together(
            if_whole(self._record(record_key)), if_whole(self.records.read(key, Index))
        )
        record = own or (_record_in(index) if index else _foreign(digest))
        flat = FlatVersion(digest, record, head, self.packs)
        if index and ("served" not in index.trees or digest not in (index.digest, index_id)):
            damage.append(InvalidRecord(key, "it does not list this version's files"))
        # Only its index says that a version is packed, so one that has lost it has no flat files.
        if own and not index and not await self.records.keys(flat.prefix(), 1):
            damage.append(DamagedObject(f"its index {key} is missing"))
        if damage:
            return GoneVersion(digest, record, head, self.packs, damage[0])
        return (
            PackedVersion(index.digest, record, head, self.packs, index_id, index)
            if index
            else flat
        )

    async def open_index(self, index_id: str) -> Version:
        """Opens a preview, or any other index that no head leads to."""
        version = await self.locate(index_id, index_id)
        if isinstance(version, FlatVersion):
            lost = DamagedObject(f"its index {INDEX(*self.address, index_id)} is missing")
            return GoneVersion(index_id, version.record, None, self.packs, lost)
        return version

    def open_artifact(self, digest: str, head: SiteRecord | None = None) -> FlatVersion:
        """Opens the flat artifact of a v1 head or of a legacy pointer."""
        return FlatVersion(digest, _foreign(digest), head, self.packs)

    async def find(self, state: SiteState, name: str) -> Version:
        """Opens the version with this id or number."""
        head, found = state.head, None
        if head and _NUMBER.fullmatch(name) and int(name) <= head.revision:
            async with aclosing(self.history(head, int(name), 1)) as heads:
                found = await anext(heads, None)
            if found is None or found.revision != int(name):
                raise PublishError(
                    Problem.NOT_FOUND,
                    f"No record of version {name} survives: a v1 head leaves no receipt, and "
                    "another API server replaced it without keeping one",
                )
        elif isinstance(head, Head) and re.fullmatch(OPERATION_ID, name):
            is_live = head.operation.id == name
            found = head if is_live else await self.journaled(head.owner_digest, name)
        if found is None or found.site is None:
            raise PublishError(Problem.NOT_FOUND, f"The site has no version {name!r}")
        return await self.open(found, state)

    async def versions(
        self, state: SiteState, start: int, batch: int
    ) -> AsyncGenerator[list[Version]]:
        """Yields version `start` and those before it, `batch` at a time."""
        heads: list[AnyHead] = []
        if state.head:
            async with aclosing(self.history(state.head, start, batch)) as history:
                async for head in history:
                    heads += [head] if head.site else []
                    if len(heads) == batch:
                        yield await for_each(heads, partial(self.open, state=state))
                        heads = []
        yield await for_each(heads, partial(self.open, state=state))

    async def _record(self, key: str | None) -> VersionRecord | None:
        """Returns None for a version that another API server published."""
        return await self.records.read(key, VersionRecord) if key else None


def _record_key(head: AnyHead) -> str | None:
    if not (isinstance(head, Head) and head.site):
        return None
    return VERSION(head.owner_digest, head.slug, head.operation.id, head.site.digest)


def _foreign(digest: str) -> VersionRecord:
    return VersionRecord(kind="foreign", build=digest, source=digest)


def _record_in(index: Index) -> VersionRecord:
    """Returns as much of a version record as an index tells."""
    members: dict[str, str] = {name: blob.sha256 for name, blob in index.contents.items()}
    if index.candidate:
        members |= index.candidate.model_dump(include={"kind", "build", "source"})
    return _foreign(index.digest).model_copy(update=members)
