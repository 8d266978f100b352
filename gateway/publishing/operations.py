"""The operation protocol: how one site's head moves, whatever crashes and whoever races.

Under `ops/<owner>/<slug>/<id>/`, an operation leaves up to three records, each written once:

    intent.json     binds the id to one request
    prepared.json   the head to be written; it exists only once the whole artifact is durable
    receipt.json    that head again, stored by the next writer before it replaces the head

The one compare-and-swap of the head is the commit. Everything before it is invisible to visitors
and can be repeated, so the exact retry of a request carries on from wherever the last try ended.
A committed operation is always in the head or in its receipt, provided they are read in that order.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gateway.publishing.concurrency import off_loop
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.history import History
from gateway.publishing.namespace import Namespace
from gateway.publishing.quotas import Quota
from gateway.publishing.records import invalid
from gateway.publishing.request_digest import request_digest
from gateway.site.records import (
    V1,
    CommittedOperation,
    Digest,
    Head,
    Kind,
    Operation,
    Record,
    SiteRecord,
    Slug,
    parse_head,
    timestamp,
)
from signer import Condition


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


class Built(NamedTuple):
    """An artifact whose every object is durable."""

    digest: str
    source_digest: str
    files: int
    bytes: int
    notes: int = 0
    skipped_assets: int | None = 0
    title: str | None = None


@dataclass(frozen=True)
class State:
    head: Head | SiteRecord | None
    unchanged: Condition

    @property
    def revision(self) -> int:
        return self.head.revision if self.head else 0

    @property
    def live(self) -> SiteRecord | None:
        return self.head.site if self.head else None


Build = Callable[[State], Awaitable[Built]]  # is given the state that it is to replace


@dataclass(frozen=True)
class Resolution:
    intent: Intent
    state: State
    result: Head | None

    @property
    def status(self) -> Literal["committed", "pending", "conflict"]:
        if self.result:
            return "committed"
        expected = self.intent.operation.expected_revision
        return "pending" if expected == self.state.revision else "conflict"


class Receipt(NamedTuple):
    head: Head
    idempotent: bool  # the commit was found in storage, not acknowledged to this call
    created: bool = False  # this call built and committed the slug's first head


class Site:
    """One request's view of a site."""

    def __init__(
        self,
        namespace: Namespace,
        slug: str,
        clock: Callable[[], float] = time.time,
        quota: Quota | None = None,
    ) -> None:
        self.namespace = namespace
        self.address = namespace.address(slug)
        self.history = History(namespace, slug)
        self.quota = quota
        self._records = namespace.records
        self._key = self.history.journal_key
        self._clock = clock
        self._counted = False

    async def state(self) -> State:
        head, unchanged = await self._records.read_with(
            self.address.head_key, lambda body: parse_head(body, self.address)
        )
        if isinstance(head, Head) and head.owner_digest != self.namespace.owner:
            raise PublishError(Problem.SITE_OWNER_CONFLICT, "Another token owns this site")
        return State(head, unchanged)

    async def publish(self, operation: Operation, request: Any, build: Build) -> Receipt:
        """`build` is called only if no earlier try has prepared a result."""
        return await self._run(await self._intent("publish", operation, request), build)

    async def delete(self, operation: Operation, request: Any) -> Receipt:
        return await self._run(await self._intent("delete", operation, request), None)

    async def reconcile(self, operation_id: str) -> Resolution | None:
        """What became of an operation, or None if it was never seen. Writes nothing."""
        key = self._key(operation_id, "intent")
        intent = await self._records.read(key, Intent)
        if intent is None:
            return None
        mine = (self.namespace.owner, self.address.slug, operation_id)
        if (intent.owner_digest, intent.slug, intent.operation.id) != mine:
            raise invalid(key)
        return await self._resolve(intent)

    async def count_operation(self, kind: Kind) -> None:
        """Comes before a new operation's first record, which stays whatever the outcome.

        Deletions are counted apart, so that failed publications cannot keep a site up.
        """
        if self.quota and not self._counted:
            await self.quota.spend("deletes" if kind == "delete" else "operations")
            self._counted = True

    async def _run(self, intent: Intent, build: Build | None) -> Receipt:
        await self._bind(intent)
        resolution = await self._resolve(intent)
        if receipt := _settled(resolution):
            return receipt
        state = resolution.state

        await self.namespace.reserve(self.address.slug)
        key = self._key(intent.operation.id, "prepared")
        prepared = earlier = await self._records.read(key, Head)
        if prepared is None:
            built = await build(state) if build else None
            prepared = await self._records.create(key, self._next_head(intent, state, built))
        self._check_result(key, prepared, intent)

        await self._keep_receipt(state)
        head_key, check = self.address.head_key, self.namespace.check_rights
        if await self._records.swap(head_key, prepared, state.unchanged, check):
            return Receipt(prepared, idempotent=False, created=not (state.head or earlier))
        return await self._recover(intent)

    async def _bind(self, intent: Intent) -> None:
        key = self._key(intent.operation.id, "intent")
        if (bound := await self._records.read(key, Intent)) is None:
            await self.count_operation(intent.kind)
            bound = await self._records.create(key, intent)
        if bound != intent:
            message = f"Operation {intent.operation.id} belongs to another request: use a new id"
            raise PublishError(Problem.OPERATION_ID_REUSED, message)

    async def _resolve(self, intent: Intent) -> Resolution:
        state, operation_id = await self.state(), intent.operation.id
        result: Head | None
        if isinstance(state.head, Head) and state.head.operation.id == operation_id:
            key, result = self.address.head_key, state.head
        else:
            key = self._key(operation_id, "receipt")
            result = await self._records.read(key, Head)
        if result:
            self._check_result(key, result, intent)
        return Resolution(intent, state, result)

    async def _keep_receipt(self, state: State) -> None:
        if state.head:
            await self.history.keep(state.head)

    async def _recover(self, intent: Intent) -> Receipt:
        """The head write was not acknowledged, yet the head may be this operation's own."""
        uncertain = PublishError(
            Problem.OPERATION_UNCERTAIN,
            f"Operation {intent.operation.id} may have committed: repeat the exact request",
        )
        try:
            resolution = await self._resolve(intent)
        except PublishError as error:
            raise uncertain from error
        if receipt := _settled(resolution):
            return receipt
        raise uncertain

    async def _intent(self, kind: Kind, operation: Operation, request: Any) -> Intent:
        return Intent(
            v=1,
            owner_digest=self.namespace.owner,
            slug=self.address.slug,
            operation=operation,
            kind=kind,
            request_digest=await off_loop(request_digest, kind, request),
        )

    def _next_head(self, intent: Intent, state: State, built: Built | None) -> Head:
        now, site = timestamp(self._clock()), None
        place: dict[str, Any] = {**self.address._asdict(), "revision": state.revision + 1}
        if built:
            facts = {name: value for name, value in built._asdict().items() if value is not None}
            created_at = state.live.created_at if state.live else now
            site = SiteRecord(v=1, **place, **facts, created_at=created_at, updated_at=now)
        return Head(
            v=2,
            **place,
            owner_digest=intent.owner_digest,
            site=site,
            operation=intent.as_committed(),
        )

    def _check_result(self, key: str, head: Head, intent: Intent) -> None:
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
