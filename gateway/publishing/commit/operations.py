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
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import rfc8785

from gateway.concurrency import in_thread, together, until_swapped
from gateway.errors import Problem, PublishError
from gateway.json_shape import Shape
from gateway.publishing.access.quotas import Quota
from gateway.publishing.commit.history import History
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Check, Records, Versioned, invalid, no_check
from gateway.site.keys import LEDGER
from gateway.site.ledger import MAX_LEDGER_BYTES, Ledger
from gateway.site.records import (
    MAX_TITLE,
    V1,
    CommittedOperation,
    Digest,
    Head,
    Kind,
    Operation,
    Record,
    SiteRecord,
    Slug,
    cut_to_units,
    parse_head,
    timestamp,
)
from signer import ABSENT, Condition


class Intent(Record):
    v: V1
    owner_digest: Digest
    slug: Slug
    operation: Operation
    kind: Kind
    request_digest: Digest

    def as_committed(self) -> CommittedOperation:
        return CommittedOperation(
            **dict(self.operation),
            kind=self.kind,
            request_digest=self.request_digest,
            revision=self.operation.expected_revision + 1,
            status="committed",
        )


class StoredArtifact(NamedTuple):
    """An artifact whose every object is durable."""

    digest: str
    source_digest: str
    files: int
    bytes: int
    notes: int = 0
    skipped_assets: int | None = 0
    title: str | None = None


@dataclass(frozen=True)
class HeadState:
    head: Head | SiteRecord | None
    unchanged: Condition

    @property
    def revision(self) -> int:
        return self.head.revision if self.head else 0

    @property
    def live(self) -> SiteRecord | None:
        return self.head.site if self.head else None


@dataclass(frozen=True)
class Resolution:
    intent: Intent
    state: HeadState
    result: Head | None

    @property
    def status(self) -> Literal["committed", "pending", "conflict"]:
        if self.result:
            return "committed"
        expected = self.intent.operation.expected_revision
        return "pending" if expected == self.state.revision else "conflict"


class Receipt(NamedTuple):
    head: Head
    idempotent: bool  # The commit was found in storage, and not acknowledged to this call.
    created: bool = False  # This call built and committed the slug's first head.


class Site:
    """One request's view of a site."""

    def __init__(
        self,
        namespace: Namespace,
        slug: str,
        clock: Callable[[], float] = time.time,
        quota: Quota | None = None,
        *,
        may_publish: bool = True,
    ) -> None:
        self.namespace = namespace
        self.may_publish = may_publish
        self.address = namespace.address(slug)
        self.history = History(namespace, slug)
        self.quota = quota
        self._records = namespace.records
        self._ledgers = Records(namespace.storage, MAX_LEDGER_BYTES)
        self._key = self.history.journal_key
        self.clock = clock
        self._counted = False

    async def state(self) -> HeadState:
        head, unchanged = await self._records.read_with(
            self.address.head_key, lambda body: parse_head(body, self.address)
        )
        if isinstance(head, Head) and head.owner_digest != self.namespace.owner:
            raise PublishError(Problem.SITE_OWNER_CONFLICT, "Another token owns this site")
        return HeadState(head, unchanged)

    async def ledger(self) -> Ledger:
        return (await self._read_ledger()).record or Ledger()

    async def change_ledger(
        self, change: Callable[[Ledger], Ledger], check: Check | None = None
    ) -> Ledger:
        """`change` is called again after a lost race or a lost reply, so it must be idempotent."""
        changed = Ledger()

        async def attempt() -> bool:
            nonlocal changed
            stored, unchanged = await self._read_ledger()
            changed = change(ledger := stored or Ledger())
            return changed == ledger or await self._ledgers.swap(
                LEDGER(*self.address), changed, unchanged, check or self.namespace.check_rights
            )

        message = "The site's ledger could not be changed: try again"
        await until_swapped(attempt, PublishError(Problem.STORAGE_UNAVAILABLE, message))
        return changed

    async def note_deletion(self, tombstone: Head) -> None:
        """Ends the previews from before it for good.

        The deletion has committed, so it must not look refused if its token has just been revoked.
        """
        await self.change_ledger(lambda ledger: ledger.current(tombstone, self.clock()), no_check)

    async def begin(self, kind: Kind, operation: Operation, request: Any) -> "Attempt":
        """Binds the operation's id to this request, and finds how far earlier tries came."""
        intent = await self._intent(kind, operation, request)
        key, slug = self._key(operation.id, "intent"), self.address.slug
        bound, state, is_reserved = await together(
            self._records.read(key, Intent), self.state(), self.namespace.has_reserved(slug)
        )
        if bound is None:
            await self.count_operation(kind)
        # If this try wrote the intent, then no other had begun when the head was read.
        if is_first := bound is None and await self._records.swap(key, intent, ABSENT):
            resolution = Resolution(intent, state, None)
        elif (bound or await self._records.ensure(key, intent)) == intent:
            resolution = await self.resolve(intent)
        else:
            message = f"Operation {operation.id} belongs to another request: use a new id"
            raise PublishError(Problem.OPERATION_ID_REUSED, message)
        if receipt := _settled(resolution):
            return Attempt(self, intent, resolution.state, receipt.head, receipt)
        if not is_reserved:
            await self.namespace.reserve(slug)
        key = self._key(operation.id, "prepared")
        prepared = None if is_first else await self._records.read(key, Head)
        return Attempt(self, intent, resolution.state, prepared)

    async def delete(self, operation: Operation, request: Any) -> Receipt:
        attempt = await self.begin("delete", operation, request)
        if attempt.needs_build:
            await attempt.prepare(attempt.next_head(None))
        receipt = await attempt.commit()
        await self.note_deletion(receipt.head)
        return receipt

    async def spend(self, name: str, amount: int = 1) -> None:
        if self.quota:
            await self.quota.spend(name, amount)

    async def reconcile(self, operation_id: str) -> Resolution | None:
        """What became of an operation, or None if it was never seen. Writes nothing."""
        key = self._key(operation_id, "intent")
        intent = await self._records.read(key, Intent)
        if intent is None:
            return None
        mine = (self.namespace.owner, self.address.slug, operation_id)
        if (intent.owner_digest, intent.slug, intent.operation.id) != mine:
            raise invalid(key)
        return await self.resolve(intent)

    async def count_operation(self, kind: Kind) -> None:
        """Comes before a new operation's first record, which stays whatever the outcome.

        Deletions are counted apart, so that failed publications cannot keep a site up.
        """
        if not self._counted:
            await self.spend("deletes" if kind == "delete" else "operations")
            self._counted = True

    async def resolve(self, intent: Intent) -> Resolution:
        state, operation_id = await self.state(), intent.operation.id
        result: Head | None
        if isinstance(state.head, Head) and state.head.operation.id == operation_id:
            key, result = self.address.head_key, state.head
        else:
            key = self._key(operation_id, "receipt")
            result = await self._records.read(key, Head)
        if result:
            _check_result(key, result, intent)
        return Resolution(intent, state, result)

    async def _read_ledger(self) -> Versioned[Ledger]:
        return await self._ledgers.read_with(LEDGER(*self.address), Ledger.decode)

    async def _intent(self, kind: Kind, operation: Operation, request: Any) -> Intent:
        return Intent(
            v=1,
            owner_digest=self.namespace.owner,
            slug=self.address.slug,
            operation=operation,
            kind=kind,
            request_digest=await in_thread(request_digest, kind, request),
        )


class Attempt:
    """One try at an operation. The caller prepares a result if one is needed, and then commits."""

    def __init__(
        self,
        site: Site,
        intent: Intent,
        state: HeadState,
        prepared: Head | None,
        receipt: Receipt | None = None,
    ) -> None:
        self.state = state  # The operation replaces this state or nothing.
        self.needs_build = prepared is None
        self._site = site
        self._intent = intent
        self._prepared = prepared
        self._receipt = receipt
        self._key = site.history.journal_key(intent.operation.id, "prepared")

    async def prepare(self, head: Head) -> None:
        """Stores the head to be written, unless a racing try has stored its own."""
        self._prepared = await self._site.namespace.records.create(self._key, head)

    async def commit(self) -> Receipt:
        if self._receipt:
            return self._receipt
        site, state, head = self._site, self.state, self._prepared
        assert head
        _check_result(self._key, head, self._intent)
        if state.head:
            await site.history.keep(state.head)
        if isinstance(state.head, Head) and not state.live:
            await site.note_deletion(state.head)
        records, check_rights = site.namespace.records, site.namespace.check_rights
        if await records.swap(site.address.head_key, head, state.unchanged, check_rights):
            return Receipt(head, idempotent=False, created=self.needs_build and not state.head)
        return await self._recover()

    async def _recover(self) -> Receipt:
        """The head write was not acknowledged, yet the head may be this operation's own."""
        uncertain = PublishError(
            Problem.OPERATION_UNCERTAIN,
            f"Operation {self._intent.operation.id} may have committed: repeat the exact request",
        )
        try:
            resolution = await self._site.resolve(self._intent)
        except PublishError as error:
            raise uncertain from error
        if receipt := _settled(resolution):
            return receipt
        raise uncertain

    def next_head(self, artifact: StoredArtifact | None) -> Head:
        """Without an artifact, it is a tombstone."""
        now, state, site = timestamp(self._site.clock()), self.state, None
        place: dict[str, Any] = {**self._site.address._asdict(), "revision": state.revision + 1}
        if artifact:
            facts = {name: value for name, value in artifact._asdict().items() if value is not None}
            if artifact.title:
                facts["title"] = cut_to_units(artifact.title, MAX_TITLE)
            created_at = state.live.created_at if state.live else now
            site = SiteRecord(v=1, **place, **facts, created_at=created_at, updated_at=now)
        return Head(
            v=2,
            **place,
            owner_digest=self._intent.owner_digest,
            site=site,
            operation=self._intent.as_committed(),
        )


def _check_result(key: str, head: Head, intent: Intent) -> None:
    found = (head.owner_digest, head.slug, head.operation)
    if found != (intent.owner_digest, intent.slug, intent.as_committed()):
        raise invalid(key)


def _settled(resolution: Resolution) -> Receipt | None:
    """The original receipt, a conflict, or None while the operation can still commit."""
    if resolution.status == "conflict":
        expected = resolution.intent.operation.expected_revision
        raise PublishError(
            Problem.REVISION_CONFLICT,
            f"The site is at revision {resolution.state.revision}, not the expected {expected}",
        )
    return Receipt(resolution.result, idempotent=True) if resolution.result else None


REQUEST_SHAPE = Shape(depth=12, values=8192, members=512)


def request_digest(kind: Kind, body: Any) -> str:
    """The order of an object's members does not count. Everything else does."""
    request = {"kind": kind, "body": body}
    # The contract counts the outermost object among the values.
    if excess := REQUEST_SHAPE._replace(values=REQUEST_SHAPE.values - 1).excess(request):
        raise _bad_request(excess)
    try:
        return hashlib.sha256(rfc8785.dumps(request)).hexdigest()
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise _bad_request("holds an unsafe number or broken Unicode") from error


def _bad_request(reason: str) -> PublishError:
    return PublishError(Problem.BAD_REQUEST, f"The request {reason}")
