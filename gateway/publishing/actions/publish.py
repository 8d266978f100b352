"""Putting other files in place of a whole site: publishing, previewing, promoting and restoring.

A named preview is an index that the site's ledger names. The index is stored first, and the
compare-and-swap of the ledger that names it also checks that the collector has left its files.
"""

from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from gateway.concurrency import in_thread
from gateway.errors import DamagedObject, Problem, PublishError
from gateway.publishing.builder import Purpose, SiteSource, build, check_content
from gateway.publishing.commit import (
    Candidate,
    Guards,
    HeadFacts,
    check_admitted,
    check_layout,
    check_sequence,
    commit,
    load,
    save_preview,
    unless_overtaken,
)
from gateway.publishing.operations import Receipt, Request, check_revision, find_intent
from gateway.publishing.site import OpenSite
from gateway.publishing.uploads import Manifest, collect, find_plan, not_uploaded, place
from gateway.publishing.vaults import Vault, render_vault
from gateway.render.quality import QualityReport
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.ledger import MAX_PREVIEWS, PREVIEW_SECONDS, Ledger, Preview
from gateway.site.records import timestamp
from gateway.site.version import DECORATIONS, Json, Provenance, VersionRecord, decorations_in
from gateway.versions.packed import PackedVersion
from gateway.versions.version import Version

_VERSIONS_AT_ONCE = 8


class Prebuilt(NamedTuple):
    """Files that are served as they are."""

    digest: str
    manifest: Manifest | None = None  # if it came with the request, and was not uploaded before
    title: str | None = None


class Submission(NamedTuple):
    """The files of a publication or a preview, and what is to be recorded of them."""

    files: Prebuilt | Vault
    decorations: Json  # the lists that take the place of the live ones
    keep_assets: Sequence[str] = ()
    label: str | None = None
    provenance: Provenance = Provenance()


class DryRun(NamedTuple):
    changes: dict[str, list[str]]  # the paths that would be added, changed and removed
    record: VersionRecord | None  # None if no files were built
    refusal: PublishError | None  # the first, if there are several


async def publish(
    site: OpenSite, request: Request, submission: Submission, guards: Guards
) -> Receipt:
    await check_content(site, submission.decorations)
    files, make = submission.files, partial(_build, site, submission, "publication")
    is_small_change = isinstance(files, Prebuilt) and bool(files.manifest and files.manifest.base)
    return await commit(site, request, make, guards, is_cheap=is_small_change)


async def publish_preview(
    site: OpenSite, name: str, submission: Submission, dns_label: str
) -> tuple[Preview, QualityReport | None]:
    """Shows files under a name, which keeps its address. Repeating the request does no harm."""
    provenance = submission.provenance.signed(site.actor.author)
    await check_content(site, submission.decorations)
    seen = await site.current_ledger()
    _check_room(seen, name, provenance)
    await site.spend("previews")
    await site.namespace.reserve(site.address.slug)
    old = seen.previews.get(name)
    replaces = await site.open_index(old.index_id) if old else None
    async with unless_overtaken(site):
        candidate = await _build(site, submission, "preview")

    new = Preview(
        index_id=await save_preview(site, candidate, replaces),
        dns_label=dns_label,
        revision=site.seen.revision,
        updated_at=timestamp(now := site.clock()),
        expires_at=timestamp(now + PREVIEW_SECONDS),
        files=len(candidate.files),
        bytes=sum(file.size for file in candidate.files),
        label=submission.label,
        provenance=provenance,
        link_base=candidate.record.link_base,
    )
    told = (candidate.digest, new.label, provenance)
    is_repeat = old and replaces and (replaces.digest, old.label, old.provenance) == told

    def with_preview(ledger: Ledger) -> Ledger:
        ledger = ledger.current(None, now, seen.last_deletion)
        if ledger.keeps(new.index_id):
            return ledger  # The reply to the last write was lost.
        if new.revision < ledger.last_deletion:
            raise PublishError(Problem.REVISION_CONFLICT, "The site has been deleted meanwhile")
        check_admitted(ledger, candidate.epoch, candidate.bases)
        _check_room(ledger, name, provenance)
        own = new.model_copy(update={"dns_label": ledger.previews.get(name, new).dns_label})
        previews = {**ledger.previews, name: own}
        if is_repeat and ledger.previews.get(name) == old:
            return ledger.model_copy(update={"previews": previews})
        details = {"name": name, "commit": provenance.commit}
        return site.logged(ledger, "preview", details, previews=previews)

    return (await site.change_ledger(with_preview)).previews[name], candidate.report


async def end_preview(site: OpenSite, name: str, reviewed: str | None = None) -> None:
    """Ends a preview. The next collection returns its space."""
    await site.preview(name)

    def without_preview(ledger: Ledger) -> Ledger:
        if name in ledger.previews:
            _check_reviewed(name, ledger.previews[name], reviewed)
        others = {each: preview for each, preview in ledger.previews.items() if each != name}
        return site.logged(ledger, "preview", {"name": name, "ended": True}, previews=others)

    await site.change_ledger(without_preview)


async def dry_run(
    site: OpenSite,
    submission: Submission | None,
    guards: Guards,
    expect: int | None,
    name: str | None,
) -> DryRun:
    """Makes the checks of a publication, or of the preview `name`, and stores nothing.

    Without a submission, it makes only the checks that need no files.
    """
    changes, record = _changes([], []), None
    refusals: list[PublishError] = []

    @contextmanager
    def noting_refusal() -> Iterator[None]:
        try:
            yield
        except PublishError as refusal:
            if refusal.problem is Problem.UPLOAD_MISSING:
                raise  # No verdict: the manifest has to be sent again, whole.
            refusals.append(refusal)

    with noting_refusal():
        check_revision(site.seen.revision if expect is None else expect, site.seen.head)
        await site.namespace.check_room(site.address.slug)
        if name is None:
            await guards.check_origin(site)
        else:
            _check_room(await site.current_ledger(), name, guards.provenance)
    if submission:
        with noting_refusal():
            async with unless_overtaken(site):
                candidate = await _build(site, submission, "dry run")
                changes = _changes(await _live_files(site), candidate.files)
                record = candidate.record
                if name is None:
                    await guards.check_files(site, candidate)
                    await check_layout(site, candidate.files)
    return DryRun(changes, record, next(iter(refusals), None))


async def promote(
    site: OpenSite,
    name: str,
    request: Request,
    label: str | None,
    reviewed: str | None,
    guards: Guards,
) -> Receipt:
    """Makes a preview's bytes live. `reviewed` is the id that the preview must have, if any."""

    async def make() -> Candidate:
        _check_reviewed(name, preview := await site.preview(name), reviewed)
        version = await site.open_index(preview.index_id)
        if not (isinstance(version, PackedVersion) and version.index.candidate):
            raise DamagedObject(f"The preview {name!r} has lost its index: publish it again")
        candidate = await load(
            site, version, HeadFacts.of(version.index.candidate), preview.index_id
        )
        text = label or preview.label or f"Promotion of {name}"
        known = {"provenance": preview.provenance.inherited(), "link_base": preview.link_base}
        return candidate.recorded(label=text, promotes=name, **known)

    if await find_intent(site, request.operation.id) is None:
        await site.preview(name)  # An operation would use up a slot for a mistyped slug.
    return await commit(site, request, make, guards)


async def restore(
    site: OpenSite, version: Version | None, request: Request, label: str | None
) -> Receipt:
    """Makes a version live again, by default the one to roll back to. Only records are written."""

    async def make() -> Candidate:
        old = version or await _rollback_target(site)
        candidate = await load(site, old, HeadFacts.of(old.site), old.number)
        text = label or f"Restore of version {old.number}"
        return candidate.recorded(action="restore", label=text, restores=old.number)

    await site.require_known()  # An operation would use up a slot for a mistyped slug.
    return await commit(site, request, make)


async def _rollback_target(site: OpenSite) -> Version:
    """Returns the newest kept version that differs from the live one, and has not been undone.

    A rollback undid all that lies between it and the version that it restored. Older releases did
    not record which that was, so there it is taken to be the next one with the same files.
    """
    live = await site.live()
    undoing: VersionRecord | None = None
    async with aclosing(site.versions(site.seen, site.seen.revision, _VERSIONS_AT_ONCE)) as batches:
        async for batch in batches:
            for version in batch:
                is_same = live is not None and _identity(live) == _identity(version)
                if undoing and (
                    version.number > undoing.restores if undoing.restores else not is_same
                ):
                    continue
                if not (is_same or site.seen.has_expired(version.number)):
                    return version
                undoing = version.record if is_same and version.record.action == "restore" else None
    message = "No earlier version is kept that differs from what is live: name the one to restore"
    raise PublishError(Problem.NOT_FOUND, message)


def _identity(version: Version) -> tuple[str, str | None]:
    """Returns what tells versions apart. A snippet that is switched off is in no file."""
    return version.digest, version.record.snapshot


async def _build(site: OpenSite, submission: Submission, purpose: Purpose) -> Candidate:
    files, given = submission.files, submission.decorations
    kept = {} if given.keys() >= {*DECORATIONS} else await _live_content(site)
    snapshot = await check_content(site, decorations_in(kept) | given)
    if isinstance(files, Vault):
        source = await render_vault(site, files, is_preview=purpose == "preview")
    else:
        source = await _prebuilt(site, files, purpose)
    source = source._replace(provenance=submission.provenance, keep_assets=submission.keep_assets)
    candidate = await build(site, source, snapshot, purpose, always_check=False)
    return candidate.recorded(label=submission.label)


async def _prebuilt(site: OpenSite, files: Prebuilt, purpose: Purpose) -> SiteSource:
    plan = None
    if files.manifest:
        artifact = await place(site, files.manifest)
        if artifact.digest != files.digest:
            message = "The manifest does not give the artifact's digest: list every file"
            raise PublishError(Problem.UPLOAD_MISSING, message)
        for file in artifact.files if purpose != "dry run" else ():
            if file.size and not file.extents and file.source is None:
                raise not_uploaded(file.path)
    else:
        plan = await find_plan(site, "prebuilt", files.digest)
        artifact = await in_thread(Artifact, await collect(site.packs, "prebuilt", plan))
    return SiteSource(
        "prebuilt", artifact, HeadFacts(artifact.source_digest, files.title), plan=plan
    )


async def _live_files(site: OpenSite) -> Sequence[ArtifactFile]:
    with suppress(DamagedObject):  # A publication would replace it whole.
        if live := await site.live():
            return await live.files("source")
    return ()


def _changes(*versions: Sequence[ArtifactFile]) -> dict[str, list[str]]:
    old, new = ({file.path: file.sha256 for file in files} for files in versions)
    return {
        "added": sorted(new.keys() - old),
        "changed": sorted(path for path in new if old.get(path, new[path]) != new[path]),
        "removed": sorted(old.keys() - new),
    }


async def _live_content(site: OpenSite) -> Json:
    live = await site.live()
    try:
        return await live.content("snapshot") if live else {}
    except DamagedObject as error:
        message = (
            "The live version's snippets and styles are lost, and would be dropped. Send both "
            "lists with the request, or delete the site, publish it and add them again"
        )
        raise PublishError(error.problem, message) from error


def _check_reviewed(name: str, preview: Preview, reviewed: str | None) -> None:
    if reviewed not in (None, preview.index_id):
        message = f"The preview {name!r} has been published again: look at it once more"
        raise PublishError(Problem.PREVIEW_CHANGED, message)


def _check_room(ledger: Ledger, name: str, provenance: Provenance) -> None:
    if earlier := ledger.previews.get(name):
        check_sequence(provenance, earlier.provenance.sequence)
    elif len(ledger.previews) >= MAX_PREVIEWS:
        message = f"A site has up to {MAX_PREVIEWS} previews: end one, or reuse its name"
        raise PublishError(Problem.PREVIEW_LIMIT, message)
