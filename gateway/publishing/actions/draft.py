"""A site's editable content. It is beside the head, and no visitor's request ever reads it."""

import time
from typing import Any, NamedTuple

from gateway.errors import Problem, PublishError
from gateway.publishing.build.builder import Build, Builder
from gateway.publishing.build.render import render_content
from gateway.publishing.commit.operations import HeadState, Receipt
from gateway.publishing.commit.snapshots import (
    MAX_STORED_BYTES,
    Json,
    content_digest,
    decorations_in,
)
from gateway.publishing.records import Records
from gateway.site.keys import DRAFT
from gateway.site.records import V1, Digest, Moment, Operation, Record, timestamp
from signer import Condition


class DraftRecord(Record):
    v: V1
    content: Json
    updated_at: Moment


class Draft(NamedTuple):
    record: DraftRecord
    identity: str


class Pin(Record):
    """The draft as an operation first found it, so that a retry does not publish later edits."""

    v: V1
    snapshot: Digest | None


class Drafts:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._site = site = builder.site
        self._records = Records(site.namespace.storage, MAX_STORED_BYTES)
        self._key = DRAFT(site.namespace.owner, site.address.slug)

    async def find(self) -> Draft | None:
        record, unchanged = await self._records.read_versioned(self._key, DraftRecord)
        return Draft(record, unchanged.identity) if record and unchanged.identity else None

    async def read(self) -> Draft:
        if draft := await self.find():
            return draft
        raise PublishError(Problem.NOT_FOUND, "The site has no draft")

    async def replace(self, content: Json, condition: Condition) -> Draft:
        await self._builder.check_content(content)
        if not _holds(condition, await self.find()):
            raise _changed()
        record = DraftRecord(v=1, content=content, updated_at=timestamp(time.time()))
        await self._site.spend("drafts")
        await self._site.spend("emitted_bytes", len(record.encode()))
        await self._site.namespace.reserve(self._site.address.slug)
        await self._records.swap(self._key, record, condition, self._site.namespace.check_rights)
        stored = await self.find()  # Reading it back also settles a write whose reply was lost.
        if stored and stored.record == record:
            return stored
        if _holds(condition, stored):
            raise PublishError(Problem.STORAGE_UNAVAILABLE, "Storage failed to write the draft")
        raise _changed()

    async def preview(self) -> Build:
        state, draft = await self._site.state(), await self.read()
        return await self._build(state, draft.record.content, preview=True)

    async def publish(
        self, operation: Operation, request: Any, label: str | None, reviewed: str | None
    ) -> Receipt:
        """`reviewed` is the identity that the draft must have, if any."""
        builder = self._builder
        key, draft = builder.versions.key(operation.id, "draft"), None
        if (pin := await self._records.read(key, Pin)) is None:
            draft = await self.read()
            if reviewed not in (None, draft.identity):
                raise _changed()
            await self._site.count_operation("publish")  # The pin is kept for ever, like an intent.
            digest = await builder.contents.save(draft.record.content)
            pin = await self._records.create(key, Pin(v=1, snapshot=digest))

        attempt = await self._site.begin("publish", operation, request)
        if attempt.needs_build:
            content = await self._pinned(pin, draft or await self.find())
            build = await self._build(attempt.state, content, preview=False)
            await builder.prepare(attempt, build, "draft", label)
        return await attempt.commit()

    async def _pinned(self, pin: Pin, draft: Draft | None) -> Json:
        """The stored copy is needed only if the draft has changed since.

        An earlier operation may have left that copy, and a collector that had not yet seen the pin
        may have removed it.
        """
        if draft and content_digest(draft.record.content) == pin.snapshot:
            return draft.record.content
        return await self._builder.contents.load(pin.snapshot)

    async def _build(self, state: HeadState, content: Json, *, preview: bool) -> Build:
        """Uses the draft's document, or else the live files. A list that it omits stays live."""
        builder = self._builder
        live, draft = await builder.start(state), await builder.check_content(content)
        kept, has_document = await builder.snapshot_of(live), bool(draft.content.document)
        if kept.get("document") and not has_document:
            draft = await builder.check_content(kept | decorations_in(content))
        elif decorations_in(kept).keys() - content.keys():
            draft = await builder.check_content(decorations_in(kept) | content)
        if live and not has_document:
            return await builder.redecorate(live, draft, preview=preview)
        await self._site.spend("previews" if preview else "publishes")
        async with builder.render_turn():
            source = await render_content(draft.content)
        await self._site.spend("emitted_bytes", source.artifact.size)
        stored = await builder.store(source)
        return await builder.decorate(stored, draft, preview=preview)


def _holds(condition: Condition, draft: Draft | None) -> bool:
    return condition.identity == (draft.identity if draft else None)


def _changed() -> PublishError:
    return PublishError(Problem.DRAFT_CHANGED, "The draft is not the expected one: read it again")
