"""Replacing snippets and style classes in the live version, without reading the draft.

A patch is an ordinary operation, whose id comes from its idempotency key. Its intent is created
last, after every check, so that a refused request does not use up its key.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.draft import Drafts
from gateway.publishing.build.builder import Build, Builder
from gateway.publishing.commit.operations import HeadState, Receipt, request_digest
from gateway.publishing.commit.snapshots import Json
from gateway.publishing.commit.versions import Version
from gateway.render.content import preimage
from gateway.site.contract import CONTRACT
from gateway.site.records import Operation

_KEYS = uuid.UUID("6f1d3c52-9a47-4be0-8c1e-5d27b0a9e364")  # keeps their ids apart from any others


class Replacement(NamedTuple):
    id: str
    expected_sha256: str
    value: Json


class Patch(NamedTuple):
    expected_version: str
    replacements: Mapping[str, Sequence[Replacement]]  # by the member of content that they are in
    label: str | None


class RunningPatches:
    """Kept in memory, so a crash leaves none. A twin in another process is a harmless racer."""

    def __init__(self) -> None:
        self._requests: set[tuple[str, str]] = set()

    @contextmanager
    def claim(self, site_key: str, digest: str) -> Iterator[None]:
        if (request := (site_key, digest)) in self._requests:
            raise PublishError(Problem.PATCH_IN_PROGRESS, "This request is running: ask again soon")
        self._requests.add(request)
        try:
            yield
        finally:
            self._requests.remove(request)


async def preview_patch(builder: Builder, patch: Patch) -> tuple[Version, Build]:
    return await _build(builder, await builder.site.state(), patch, preview=True)


async def commit_patch(
    builder: Builder, patch: Patch, key: str, request: Any, running: RunningPatches
) -> Receipt:
    site, digest = builder.site, await in_thread(request_digest, "publish", request)
    operation_id = str(uuid.uuid5(_KEYS, key))
    # The head first: if a twin of this request has moved it, then its intent is found.
    state, earlier = await site.state(), await site.reconcile(operation_id)
    if earlier and earlier.intent.request_digest != digest:
        raise PublishError(Problem.OPERATION_ID_REUSED, "The key belongs to another request")
    if earlier and earlier.result:
        return Receipt(earlier.result, idempotent=True)

    with running.claim(site.address.head_key, digest):
        if earlier:
            operation, checked = earlier.intent.operation, None
        else:
            operation = Operation(
                contract=CONTRACT, id=operation_id, expected_revision=state.revision
            )
            _, checked = await _build(builder, state, patch, preview=False)

        attempt = await site.begin("publish", operation, request)
        if attempt.needs_build:
            build = checked or (await _build(builder, attempt.state, patch, preview=False))[1]
            await builder.prepare(attempt, build, "patch", patch.label)
        return await attempt.commit()


def patched(snapshot: Json, patch: Patch) -> Json:
    result = dict(snapshot)
    for member, replacements in patch.replacements.items():
        _check_ids(member, replacements)
    for member, replacements in patch.replacements.items():
        objects = {each["id"]: each for each in snapshot.get(member, [])}
        for object_id, expected, value in replacements:
            if object_id not in objects or preimage(objects[object_id]) != expected:
                message = f"{member} has no {object_id!r} with that hash: read the version again"
                raise PublishError(Problem.PREIMAGE_CHANGED, message)
            objects[object_id] = value
        if replacements:
            result[member] = list(objects.values())
    return result


def _check_ids(member: str, replacements: Sequence[Replacement]) -> None:
    seen = set()
    for each in replacements:
        if each.id in seen or each.value["id"] != each.id:
            fault = "is patched twice" if each.id in seen else "has a replacement with another id"
            raise PublishError(Problem.INVALID_PATCH, f"{each.id!r} in {member} {fault}")
        seen.add(each.id)


async def _build(
    builder: Builder, state: HeadState, patch: Patch, *, preview: bool
) -> tuple[Version, Build]:
    live = await _baseline(builder, state, patch.expected_version)
    await builder.start(state)
    old = await builder.snapshot_of(live)
    snapshot = await builder.check_content(await in_thread(patched, old, patch))
    return live, await builder.redecorate(live, snapshot, preview=preview)


async def _baseline(builder: Builder, state: HeadState, expected_id: str) -> Version:
    if not (state.head or await Drafts(builder).find()):
        raise PublishError(Problem.SITE_NOT_FOUND, "There is no such site")
    if not state.live:
        raise PublishError(Problem.SITE_NOT_PUBLISHED, "The site is not live")
    if (version := await builder.versions.find(state, expected_id)) is None:
        raise PublishError(Problem.VERSION_NOT_FOUND, f"The site has no version {expected_id!r}")
    if version.number != state.revision:
        message = f"The site is at version {state.revision}, not the expected {version.number}"
        raise PublishError(Problem.STALE_VERSION, message)
    return version
