"""The operation protocol: how one site's head moves, whatever crashes and whoever races.

Under `ops/<owner>/<slug>/<id>/`, an operation leaves up to three records, each written once:

    intent.json     binds the id to one request
    prepared.json   the head to be written; it exists only once the whole artifact is durable
    receipt.json    that head again, stored by the next writer before it replaces the head

The one compare-and-swap of the head is the commit. Everything before it is invisible to visitors
and can be repeated, so the exact retry of a request carries on from wherever the last try ended.
A committed operation is always in the head or in its receipt, provided they are read in that order.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from gateway.concurrency import in_thread, together
from gateway.errors import BackendError, InvalidRecord, Problem, PublishError
from gateway.publishing.site import OpenSite
from gateway.site.json_shape import Shape
from gateway.site.keys import HISTORY, JOURNAL, VERSION
from gateway.site.records import (
    AnyHead,
    Head,
    Intent,
    Kind,
    Operation,
    Replaced,
    SiteRecord,
    canonical_json,
    seconds_of,
    timestamp,
)
from gateway.site.version import Deletion
from gateway.versions.flat import check_fits_worker
from gateway.versions.records import no_check
from signer import ABSENT

REQUEST_SHAPE = Shape(depth=12, values=8192, members=512)


class Request(NamedTuple):
    operation: Operation
    body: Any  # what identifies the request, as it was sent
    kind: Kind = "publish"


class Receipt(NamedTuple):
    head: Head
    idempotent: bool  # the commit was found in storage, and not acknowledged to this call
    created: bool = False  # this call built and committed the slug's first head


async def run_operation(
    site: OpenSite, request: Request, prepare: Callable[[Intent], Awaitable[Head]]
) -> Receipt:
    """Commits a request at most once, and returns its receipt.

    `prepare` makes durable all that the new head names, and returns that head. It is not called if
    an earlier try got that far.
    """
    records, namespace, seen = site.records, site.namespace, site.seen
    intent = await intent_of(site, request)
    is_first, is_reserved = await together(_bind(site, intent), namespace.has_reserved(intent.slug))
    # If this try wrote the intent, then no other had begun when the head was read.
    if not is_first and (result := await result_of(site, intent, seen.head)):
        return Receipt(result, idempotent=True)
    check_revision(request.operation.expected_revision, seen.head)
    if not is_reserved:
        await namespace.reserve(site.address.slug)

    key = _journal_key(site, intent.operation.id, "prepared")
    earlier = None if is_first else await records.read(key, Head)
    # The layout may have changed since an earlier try.
    if earlier and earlier.site and await records.layout() == "worker":
        check_fits_worker(earlier.site)
    head = _checked(key, earlier or await records.create(key, await prepare(intent)), intent)
    if seen.head:
        await together(keep_receipt(site, seen.head), _note_deletions(site), _note_date(site, head))
    if await records.swap(site.address.head_key, head, seen.unchanged, namespace.check_rights):
        return Receipt(head, idempotent=False, created=not (earlier or seen.head))
    return await _recover(site, intent)


async def delete(site: OpenSite, operation: Operation, body: Any) -> Receipt:
    async def prepare(intent: Intent) -> Head:
        key = VERSION(site.namespace.owner, site.address.slug, operation.id, "deletion")
        await site.records.create(key, Deletion(at=timestamp(site.clock()), by=site.actor.author))
        return head_of(intent, None)

    receipt = await run_operation(site, Request(operation, body, "delete"), prepare)
    await _end_previews(site, receipt.head.revision)
    return receipt


def head_of(intent: Intent, site: SiteRecord | None) -> Head:
    """Returns the head that commits an intent. Without a site it is a tombstone."""
    return Head(
        v=2,
        slug=intent.slug,
        key8=intent.owner_digest[:8],
        owner_digest=intent.owner_digest,
        revision=intent.operation.expected_revision + 1,
        site=site,
        operation=intent.as_committed(),
    )


async def intent_of(site: OpenSite, request: Request) -> Intent:
    return Intent(
        v=1,
        owner_digest=site.namespace.owner,
        slug=site.address.slug,
        operation=request.operation,
        kind=request.kind,
        request_digest=await in_thread(request_digest, request.kind, request.body),
    )


async def find_intent(site: OpenSite, operation_id: str) -> Intent | None:
    """Returns None if the operation has never been seen."""
    intent = await site.records.read(key := _journal_key(site, operation_id, "intent"), Intent)
    mine = (site.namespace.owner, site.address.slug, operation_id)
    if intent and (intent.owner_digest, intent.slug, intent.operation.id) != mine:
        raise InvalidRecord(key, "it belongs to another operation")
    return intent


async def result_of(site: OpenSite, intent: Intent, present: AnyHead | None) -> Head | None:
    """Returns the head that an operation committed, if any. `present` was read before this."""
    if isinstance(present, Head) and present.operation.id == intent.operation.id:
        return _checked(site.address.head_key, present, intent)
    receipt = await site.records.read(key := _journal_key(site, intent.operation.id), Head)
    return receipt and _checked(key, receipt, intent)


async def keep_receipt(site: OpenSite, head: AnyHead) -> None:
    """Keeps a head findable by id and by revision, as must be done before it is replaced."""
    note = Replaced(v=1, head=head.operation.id if isinstance(head, Head) else head)
    noting = site.records.create(HISTORY(site.namespace.owner, head.slug, head.revision), note)
    if isinstance(head, SiteRecord):
        await noting
        return
    key = _journal_key(site, head.operation.id)
    receipt, _ = await together(site.records.create(key, head), noting)
    if receipt != head:
        raise InvalidRecord(key, "it is not the head that its operation committed")


def check_revision(expected: int, present: AnyHead | None) -> None:
    if (revision := present.revision if present else 0) != expected:
        message = f"The site is at revision {revision}, not the expected {expected}"
        raise PublishError(Problem.REVISION_CONFLICT, message)


def request_digest(kind: Kind, body: Any) -> str:
    """Hashes a request. The order of an object's members does not count. Everything else does."""
    request = {"kind": kind, "body": body}
    # The contract counts the outermost object among the values.
    if excess := REQUEST_SHAPE._replace(values=REQUEST_SHAPE.values - 1).excess(request):
        raise PublishError(Problem.BAD_REQUEST, f"The request {excess}")
    try:
        return hashlib.sha256(canonical_json(request)).hexdigest()
    except ValueError as error:
        raise PublishError(Problem.BAD_REQUEST, "The request holds an unsafe number") from error


async def _bind(site: OpenSite, intent: Intent) -> bool:
    """Binds the operation's id to this request. Returns whether this try was the first."""
    key, bound = _journal_key(site, intent.operation.id, "intent"), None
    # A request that is due is most likely new, so it is written unread. Only a quota must know.
    if not (intent.operation.expected_revision == site.seen.revision and site.actor.trusted):
        bound = await site.records.read(key, Intent)
    if bound is None:
        await site.count_operation(intent.kind)
        if await site.records.swap(key, intent, ABSENT):
            return True
    if (bound or await site.records.ensure(key, intent)) != intent:
        message = f"Operation {intent.operation.id} belongs to another request: use a new id"
        raise PublishError(Problem.OPERATION_ID_REUSED, message)
    return False


async def _recover(site: OpenSite, intent: Intent) -> Receipt:
    """Settles a head write that was not acknowledged, since the head may be its own."""
    message = f"Operation {intent.operation.id} may have committed: repeat the exact request"
    uncertain = PublishError(Problem.OPERATION_UNCERTAIN, message)
    try:
        present, _ = await site.head()
        result = await result_of(site, intent, present)
    except BackendError as error:
        raise uncertain from error
    if result:
        return Receipt(result, idempotent=True)
    check_revision(intent.operation.expected_revision, present)
    raise uncertain


async def _note_deletions(site: OpenSite) -> None:
    """Notes the latest tombstone before a new head hides it, whichever server wrote it."""
    if (deletion := await site.unnoted_deletion()) > site.seen.ledger.last_deletion:
        await _end_previews(site, deletion)


async def _note_date(site: OpenSite, head: Head) -> None:
    """Notes a live date that is later than the new head's, since visitors will send it back."""
    new = seconds_of(head.site.updated_at) if head.site else site.clock()
    if site.seen.live and (date := int(seconds_of(site.seen.live.updated_at))) > new:
        await site.change_ledger(
            lambda ledger: ledger.model_copy(update={"latest_date": max(date, ledger.latest_date)})
        )


async def _end_previews(site: OpenSite, deletion: int) -> None:
    # The deletion has committed, so it must not look refused if its token has just been revoked.
    await site.change_ledger(lambda ledger: ledger.current(None, site.clock(), deletion), no_check)


def _checked(key: str, head: Head, intent: Intent) -> Head:
    found = (head.owner_digest, head.slug, head.operation)
    if found != (intent.owner_digest, intent.slug, intent.as_committed()):
        raise InvalidRecord(key, "it does not match its operation's intent")
    return head


def _journal_key(site: OpenSite, operation_id: str, record: str = "receipt") -> str:
    return JOURNAL(site.namespace.owner, site.address.slug, operation_id, record)
