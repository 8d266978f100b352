"""A site's editable content. It is beside the head, and no visitor's request ever reads it."""

from typing import NamedTuple

from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.publishing.builder import Purpose, Snapshot, build, check_content, redecorate
from gateway.publishing.commit import Candidate, commit
from gateway.publishing.operations import Receipt, Request
from gateway.publishing.site import OpenSite
from gateway.publishing.vaults import render_document
from gateway.site.keys import CONTENT, DRAFT, VERSION
from gateway.site.records import timestamp
from gateway.site.version import (
    DraftRecord,
    Json,
    Pin,
    StoredContent,
    content_digest,
    decorations_in,
)
from signer import Condition


class Draft(NamedTuple):
    record: DraftRecord
    identity: str


async def find_draft(site: OpenSite) -> Draft | None:
    record, unchanged = await site.records.read_versioned(_key(site), DraftRecord)
    return Draft(record, unchanged.identity) if record and unchanged.identity else None


async def read_draft(site: OpenSite) -> Draft:
    if draft := await find_draft(site):
        return draft
    raise PublishError(Problem.NOT_FOUND, "The site has no draft")


async def replace_draft(site: OpenSite, content: Json, condition: Condition) -> Draft:
    await check_content(site, content)
    if not _holds(condition, await find_draft(site)):
        raise _changed()
    record = DraftRecord(v=1, content=content, updated_at=timestamp(site.clock()))
    await site.spend("drafts")
    await site.spend("emitted_bytes", len(record.encode()))
    await site.namespace.reserve(site.address.slug)
    await site.records.swap(_key(site), record, condition, site.namespace.check_rights)
    stored = await find_draft(site)  # Reading it back also settles a write whose reply was lost.
    if stored and stored.record == record:
        return stored
    if _holds(condition, stored):
        raise BackendError("Storage failed to write the draft")
    raise _changed()


async def publish_draft(
    site: OpenSite, request: Request, label: str | None, reviewed: str | None
) -> Receipt:
    """Publishes the draft as the first try found it. `reviewed` is the identity it must have."""
    key = VERSION(site.namespace.owner, site.address.slug, request.operation.id, "draft")
    draft = None
    if (pin := await site.records.read(key, Pin)) is None:
        draft = await read_draft(site)
        if reviewed not in (None, draft.identity):
            raise _changed()
        await site.count_operation("publish")  # The pin is kept for ever, like an intent.
        if digest := content_digest(content := draft.record.content):
            stored = StoredContent(value=content)
            await site.records.ensure(CONTENT(site.address.key8, digest), stored)
        pin = await site.records.create(key, Pin(v=1, snapshot=digest))

    async def make() -> Candidate:
        content = await _pinned(site, pin, draft or await find_draft(site))
        candidate, _ = await build_draft(site, content, "publication")
        return candidate.recorded(action="draft", label=label)

    return await commit(site, request, make)


async def build_draft(
    site: OpenSite, content: Json, purpose: Purpose
) -> tuple[Candidate, Snapshot]:
    """Builds the draft's document, or else the live files. A list that it omits stays live."""
    live, draft = await site.live(), await check_content(site, content)
    kept = await live.content("snapshot") if live else {}
    has_document = bool(draft.content.document)
    if kept.get("document") and not has_document:
        draft = await check_content(site, kept | decorations_in(content))
    elif decorations_in(kept).keys() - content.keys():
        draft = await check_content(site, decorations_in(kept) | content)
    if live and not has_document:
        return await redecorate(site, live, draft, purpose), draft
    await site.spend("previews" if purpose == "preview" else "publishes")
    return await build(site, await render_document(site, draft.content), draft, purpose), draft


async def _pinned(site: OpenSite, pin: Pin, draft: Draft | None) -> Json:
    """Returns the pinned content, and reads its stored copy only if the draft has changed since.

    An earlier operation may have left that copy, and a collector that had not yet seen the pin may
    have removed it.
    """
    if pin.snapshot is None:
        return {}
    if draft and content_digest(draft.record.content) == pin.snapshot:
        return draft.record.content
    key = CONTENT(site.address.key8, pin.snapshot)
    if stored := await site.records.read(key, StoredContent):
        return stored.value
    raise DamagedObject(f"{key} is missing")


def _key(site: OpenSite) -> str:
    return DRAFT(site.namespace.owner, site.address.slug)


def _holds(condition: Condition, draft: Draft | None) -> bool:
    return condition.identity == (draft.identity if draft else None)


def _changed() -> PublishError:
    return PublishError(Problem.DRAFT_CHANGED, "The draft is not the expected one: read it again")
