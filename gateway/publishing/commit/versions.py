"""A version is one committed publication: a head, and what its artifact was made of.

The head has no room for the latter, which is stored before the head moves, under the operation's
id and the artifact's digest. A racer that loses leaves one too, so only a head or a receipt leads
to it. A head that has none was written by another API server.
"""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from gateway.concurrency import for_each, together
from gateway.errors import Problem, PublishError
from gateway.publishing.commit.history import AnyHead
from gateway.publishing.commit.operations import HeadState, Site
from gateway.publishing.records import Records
from gateway.site.contract import OPERATION_ID
from gateway.site.index import MAX_INDEX_BYTES, Index, index_id
from gateway.site.keys import INDEX, PROVENANCE, VERSION
from gateway.site.ledger import Provenance
from gateway.site.records import V1, Digest, Head, Record, SiteRecord
from signer import ABSENT

MAX_LABEL = 200

Action = Literal["publish", "draft", "content", "patch", "restore"]
SourceKind = Literal["prebuilt", "rendered", "foreign"]
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]

_NUMBER = re.compile("[1-9][0-9]{0,15}")
_UNKNOWN = Provenance()


class VersionRecord(Record):
    v: V1
    action: Action
    label: Label | None = None
    kind: SourceKind
    build: Digest  # This is the artifact as it was given or rendered.
    source: Digest  # This also has any assets kept from the build before, and is not decorated.
    snapshot: Digest | None = None
    report: Digest | None = None


@dataclass(frozen=True)
class Version:
    id: str  # This is its operation's id, or for a v1 head its number.
    site: SiteRecord
    record: VersionRecord
    index_id: str | None = None
    index: Index | None = None  # It is None if the version is flat, or its index is lost.
    provenance: Provenance = _UNKNOWN

    @property
    def number(self) -> int:
        return self.site.revision


def if_of_kind(live: Version | None, kind: SourceKind) -> Version | None:
    """`live`, if a site of this kind may copy files from it.

    A copy keeps its content type, and only within one kind does a path always have the same one:
    `a.html` is a page in a prebuilt site, and a download in a rendered one.
    """
    return live if live and live.record.kind == kind else None


class Versions:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._records = site.namespace.records
        self._indexes = Records(site.namespace.storage, MAX_INDEX_BYTES)

    async def of(self, head: AnyHead | None, *, with_index: bool = True) -> Version | None:
        """None for a tombstone."""
        if head is None or (site := head.site) is None:
            return None
        foreign = VersionRecord(
            v=1, action="publish", kind="foreign", build=site.digest, source=site.digest
        )
        if isinstance(head, SiteRecord):
            return Version(str(head.revision), site, foreign)
        record, provenance, index = await together(
            self._records.read(self.key(head.operation.id, site.digest), VersionRecord),
            self._records.read(self._provenance_key(head), Provenance),
            self.index(index_id(head)) if with_index else asyncio.sleep(0),
        )
        own_id = index_id(head) if index else None
        return Version(
            head.operation.id, site, record or foreign, own_id, index, provenance or _UNKNOWN
        )

    async def index(self, index_id: str) -> Index | None:
        """A broken index counts as a lost one, so that a new publication can repair the site."""
        try:
            key = INDEX(*self._site.address, index_id)
            return (await self._indexes.read_with(key, Index.decode)).record
        except PublishError as error:
            if error.problem is not Problem.STORAGE_INVALID:
                raise
        return None

    async def save_index(self, index_id: str, index: Index) -> None:
        key = INDEX(*self._site.address, index_id)
        if not await self._indexes.swap(key, index, ABSENT):
            stored = await self.index(index_id)
            if stored is None or stored.encode() != index.encode():
                raise PublishError(Problem.STORAGE_UNAVAILABLE, f"Storage failed to write {key}")

    async def find(self, state: HeadState, name: str) -> Version | None:
        """`name` is a version's id or its number."""
        head = state.head
        if head and _NUMBER.fullmatch(name):
            async with aclosing(self._site.history.back_from(head, int(name), 1)) as heads:
                found = await anext(heads, None)
            return await self.of(found) if found and found.revision == int(name) else None
        if isinstance(head, Head) and head.operation.id == name:
            return await self.of(head)
        if re.fullmatch(OPERATION_ID, name):
            return await self.of(await self._site.history.receipt(name))
        return None

    async def page(self, state: HeadState, start: int, limit: int) -> tuple[list[Version], bool]:
        """Version `start` and those before it, and whether there are more."""
        found: list[AnyHead] = []
        summary = partial(self.of, with_index=False)
        if state.head:
            async with aclosing(
                self._site.history.back_from(state.head, start, limit + 1)
            ) as heads:
                while len(found) <= limit and (head := await anext(heads, None)):
                    found += [head] if head.site else []
        return list(filter(None, await for_each(found[:limit], summary))), len(found) > limit

    async def save(self, operation_id: str, served: str, record: VersionRecord) -> None:
        await self._records.create(self.key(operation_id, served), record)

    async def save_provenance(self, head: Head, provenance: Provenance) -> None:
        """It is a record of its own, because older releases refuse a version record with more."""
        if provenance != _UNKNOWN:
            await self._records.create(self._provenance_key(head), provenance)

    def key(self, operation_id: str, name: str) -> str:
        return VERSION(self._site.namespace.owner, self._site.address.slug, operation_id, name)

    def _provenance_key(self, head: Head) -> str:
        assert head.site
        return PROVENANCE(head.owner_digest, head.slug, head.operation.id, head.site.digest)
