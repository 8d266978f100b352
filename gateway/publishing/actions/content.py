"""Publishing the live files with other snippets or style classes, without reading the draft.

A patch is an ordinary operation, whose id comes from its idempotency key. Its intent is created
last, after every check, so that a refused request does not use up its key.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gateway.concurrency import Semaphores, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.drafts import find_draft
from gateway.publishing.builder import Purpose, Snapshot, check_content, redecorate
from gateway.publishing.commit import Candidate, commit, unless_overtaken
from gateway.publishing.operations import Receipt, Request, find_intent, request_digest, result_of
from gateway.publishing.site import OpenSite
from gateway.render.content import preimage
from gateway.site.contract import CONTRACT
from gateway.site.records import Operation
from gateway.site.version import Json
from gateway.versions.version import Version

_KEYS = uuid.UUID("6f1d3c52-9a47-4be0-8c1e-5d27b0a9e364")  # keeps their ids apart from any others


class Replacement(NamedTuple):
    id: str
    expected_sha256: str
    value: Json


class Patch(NamedTuple):
    expected_version: str
    replacements: Mapping[str, Sequence[Replacement]]  # by the member of content that they are in
    label: str | None


async def set_decorations(
    site: OpenSite, request: Request, decorations: Json, label: str | None
) -> Receipt:
    """Replaces whole lists of the live version's content."""
    absent = PublishError(Problem.NOT_FOUND, "No site is live at this slug")

    async def make() -> Candidate:
        if (live := await site.live()) is None:
            raise absent
        snapshot = await check_content(site, await live.content("snapshot") | decorations)
        candidate = await redecorate(site, live, snapshot, "publication")
        return candidate.recorded(action="content", label=label)

    await check_content(site, decorations)
    if site.seen.head is None:
        raise absent  # An operation would use up a slot for a mistyped slug.
    return await commit(site, request, make)


async def build_patch(site: OpenSite, patch: Patch, purpose: Purpose) -> tuple[Candidate, Snapshot]:
    live = await _baseline(site, patch.expected_version)
    async with unless_overtaken(site):
        content = await in_thread(patched, await live.content("snapshot"), patch)
        snapshot = await check_content(site, content)
        candidate = await redecorate(site, live, snapshot, purpose)
    return candidate.recorded(action="patch", label=patch.label), snapshot


async def commit_patch(
    site: OpenSite, patch: Patch, key: str, body: Any, running: Semaphores
) -> Receipt:
    """Refuses a twin that is `running` in this process. One in another is a harmless racer."""
    digest = await in_thread(request_digest, "publish", body)
    operation_id = str(uuid.uuid5(_KEYS, key))
    # The head was read first, so if a twin of this request has moved it, its intent is found.
    if earlier := await find_intent(site, operation_id):
        if earlier.request_digest != digest:
            raise PublishError(Problem.OPERATION_ID_REUSED, "The key belongs to another request")
        if result := await result_of(site, earlier, site.seen.head):
            return Receipt(result, idempotent=True)

    if (turn := running.of(f"{site.address} {digest}")).locked():
        raise PublishError(Problem.PATCH_IN_PROGRESS, "This request is running: ask again soon")
    async with turn:
        checked = None if earlier else await build_patch(site, patch, "publication")

        async def make() -> Candidate:
            candidate, _ = checked or await build_patch(site, patch, "publication")
            return candidate

        new = Operation(contract=CONTRACT, id=operation_id, expected_revision=site.seen.revision)
        return await commit(site, Request(earlier.operation if earlier else new, body), make)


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


async def _baseline(site: OpenSite, expected_id: str) -> Version:
    if not (site.seen.head or await find_draft(site)):
        raise PublishError(Problem.SITE_NOT_FOUND, "There is no such site")
    if (live := await site.live()) is None:
        raise PublishError(Problem.SITE_NOT_PUBLISHED, "The site is not live")
    if expected_id in (live.id, str(live.number)):
        return live
    try:
        expected = await site.find(site.seen, expected_id)
    except PublishError as error:
        raise PublishError(Problem.VERSION_NOT_FOUND, str(error)) from None
    message = f"The site is at version {live.number}, not the expected {expected.number}"
    raise PublishError(Problem.STALE_VERSION, message)
