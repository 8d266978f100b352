"""A site's editable content. It is beside the head, and no visitor's request ever reads it."""

import time
from typing import Any, NamedTuple

from gateway.publishing.build import Builder, Staged
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.operations import Built, Receipt, State
from gateway.publishing.records import Records
from gateway.publishing.snapshots import MAX_STORED_BYTES, Json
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
        self._key = f"draft/{site.namespace.owner}/{site.address.slug}.json"

    async def find(self) -> Draft | None:
        record, unchanged = await self._records.read_versioned(self._key, DraftRecord)
        return Draft(record, unchanged.identity) if record and unchanged.identity else None

    async def read(self) -> Draft:
        if draft := await self.find():
            return draft
        raise PublishError(Problem.NOT_FOUND, "The site has no draft")

    async def replace(self, content: Json, condition: Condition) -> Draft:
        await self._builder.admit(content)
        if not _holds(condition, await self.find()):
            raise _changed()
        record = DraftRecord(v=1, content=content, updated_at=timestamp(time.time()))
        await self._builder.spend("drafts")
        await self._builder.spend("emitted_bytes", len(record.encode()))
        await self._site.namespace.reserve(self._site.address.slug)
        await self._records.swap(self._key, record, condition, self._site.namespace.check_rights)
        stored = await self.find()  # which also settles a write whose reply was lost
        if stored and stored.record == record:
            return stored
        if _holds(condition, stored):
            raise PublishError(Problem.STORAGE_UNAVAILABLE, "Storage failed to write the draft")
        raise _changed()

    async def preview(self) -> Staged:
        return await self._stage(await self._site.state(), (await self.read()).record.content, True)

    async def publish(
        self, operation: Operation, request: Any, label: str | None, reviewed: str | None
    ) -> Receipt:
        """`reviewed` is the identity that the draft must have, if any."""
        builder = self._builder
        key = builder.versions.key(operation.id, "draft")
        if (pin := await self._records.read(key, Pin)) is None:
            draft = await self.read()
            if reviewed not in (None, draft.identity):
                raise _changed()
            await self._site.count_operation("publish")  # the pin stays, as an intent does
            digest = await builder.contents.save(draft.record.content)
            pin = await self._records.create(key, Pin(v=1, snapshot=digest))

        async def build(state: State) -> Built:
            staged = await self._stage(state, await builder.contents.load(pin.snapshot), False)
            return await builder.record(operation, staged, "draft", label)

        return await self._site.publish(operation, request, build)

    async def _stage(self, state: State, content: Json, preview: bool) -> Staged:
        builder = self._builder
        live, draft = await builder.versions.of(state.head), await builder.admit(content)
        return await builder.stage_draft(live, draft, preview=preview)


def _holds(condition: Condition, draft: Draft | None) -> bool:
    return condition.identity == (draft.identity if draft else None)


def _changed() -> PublishError:
    return PublishError(Problem.DRAFT_CHANGED, "The draft is not the expected one: read it again")
