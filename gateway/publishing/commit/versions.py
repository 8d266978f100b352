"""A version is one committed publication: a head, and what its artifact was made of.

The head has no room for the latter, which is stored before the head moves, under the operation's
id and the artifact's digest. A racer that loses leaves one too, so only a head or a receipt leads
to it. A head that has none was written by another API server.
"""

import re
from contextlib import aclosing
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from gateway.concurrency import for_each
from gateway.publishing.commit.history import AnyHead
from gateway.publishing.commit.operations import HeadState, Site
from gateway.site.contract import OPERATION_ID
from gateway.site.keys import VERSION
from gateway.site.records import V1, Digest, Head, Record, SiteRecord

MAX_LABEL = 200

Action = Literal["publish", "draft", "content", "patch", "restore"]
SourceKind = Literal["prebuilt", "rendered", "foreign"]
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]

_NUMBER = re.compile("[1-9][0-9]{0,15}")


class VersionRecord(Record):
    v: V1
    action: Action
    label: Label | None = None
    kind: SourceKind
    build: Digest  # the artifact as it was given or rendered
    source: Digest  # that, with any assets kept from the build before; never decorated
    snapshot: Digest | None = None
    report: Digest | None = None


class Version(NamedTuple):
    id: str  # its operation's, or for a v1 head its number
    site: SiteRecord
    record: VersionRecord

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

    async def of(self, head: AnyHead | None) -> Version | None:
        """None for a tombstone."""
        if head is None or (site := head.site) is None:
            return None
        version_id, record = str(head.revision), None
        if isinstance(head, Head):
            version_id = head.operation.id
            record = await self._records.read(self.key(version_id, site.digest), VersionRecord)
        foreign = VersionRecord(
            v=1, action="publish", kind="foreign", build=site.digest, source=site.digest
        )
        return Version(version_id, site, record or foreign)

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
        if state.head:
            async with aclosing(
                self._site.history.back_from(state.head, start, limit + 1)
            ) as heads:
                while len(found) <= limit and (head := await anext(heads, None)):
                    found += [head] if head.site else []
        return list(filter(None, await for_each(found[:limit], self.of))), len(found) > limit

    async def save(self, operation_id: str, served: str, record: VersionRecord) -> None:
        await self._records.create(self.key(operation_id, served), record)

    def key(self, operation_id: str, name: str) -> str:
        return VERSION(self._site.namespace.owner, self._site.address.slug, operation_id, name)
