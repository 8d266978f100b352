"""Named previews: builds that are stored and shown, but are not live.

A preview is an index that the site's ledger names. The index is stored first, and the
compare-and-swap of the ledger that names it also checks that the collector has left its files.
"""

from gateway.concurrency import together
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.guards import check_home_page
from gateway.publishing.actions.publish import Submission, build_site
from gateway.publishing.build import release
from gateway.publishing.build.builder import Blocked, Builder
from gateway.publishing.commit.operations import Receipt, Site
from gateway.publishing.commit.snapshots import Json, decorations_in
from gateway.publishing.commit.versions import Version, Versions
from gateway.render.quality import QualityReport
from gateway.site.artifact import HOME_PAGE, ArtifactFile
from gateway.site.index import Index, page_of
from gateway.site.ledger import MAX_PREVIEWS, PREVIEW_SECONDS, Ledger, Preview, Provenance
from gateway.site.records import Operation, timestamp


async def publish_preview(
    builder: Builder, name: str, request: Json, submission: Submission, dns_label: str
) -> tuple[Preview, QualityReport | None]:
    """A name that is in use keeps its address. Repeating the request does no harm."""
    site, provenance = builder.site, builder.signed(submission.provenance)
    decorations = await builder.check_content(decorations_in(request))
    state, ledger = await together(site.state(), site.ledger())
    _check_room(ledger.current(state.head, site.clock()), name, provenance)
    await site.spend("previews")
    await site.namespace.reserve(site.address.slug)
    build = await build_site(builder, state, decorations, submission, preview=True)
    index_id = await builder.save_preview(build)
    new = Preview(
        index_id=index_id,
        dns_label=dns_label,
        revision=state.revision,
        updated_at=timestamp(now := site.clock()),
        expires_at=timestamp(now + PREVIEW_SECONDS),
        files=len(build.served.files),
        bytes=build.served.size,
        label=submission.label,
        provenance=provenance,
    )

    def with_preview(ledger: Ledger) -> Ledger:
        ledger = ledger.current(state.head, now)
        if ledger.keeps(index_id):
            return ledger  # The reply to the last write was lost.
        if state.revision < ledger.last_deletion:
            raise PublishError(Problem.REVISION_CONFLICT, "The site has been deleted meanwhile")
        builder.check_admitted(ledger)
        _check_room(ledger, name, provenance)
        own = new.model_copy(update={"dns_label": ledger.previews.get(name, new).dns_label})
        return ledger.model_copy(update={"previews": {**ledger.previews, name: own}})

    return (await site.change_ledger(with_preview)).previews[name], build.report


async def promote(
    builder: Builder,
    name: str,
    operation: Operation,
    request: Json,
    label: str | None = None,
    *,
    reviewed: str | None = None,
    allow_no_index: bool = False,
) -> Receipt:
    """Makes a preview's bytes live. `reviewed` is the id that the preview must have, if any."""
    site = builder.site
    if await site.reconcile(operation.id) is None:
        await find_preview(site, name)  # Beginning would use up a slot for a mistyped slug.
    attempt = await site.begin("publish", operation, request)
    if attempt.needs_build:
        live, ledger, preview = await together(
            builder.versions.of(attempt.state.head), site.ledger(), find_preview(site, name)
        )
        if reviewed not in (None, preview.index_id):
            message = f"The preview {name!r} has been published again: look at it once more"
            raise PublishError(Problem.PREVIEW_CHANGED, message)
        index = (await index_of(site, preview)).model_copy(update={"epoch": ledger.epoch})
        assert index.candidate
        await _check_fit_to_publish(builder, index, live)
        builder.check_trust(index.candidate.kind, await builder.content_in(index, "snapshot"))
        if not allow_no_index:
            await check_home_page(site, attempt.state, await _files_for_root(builder, index))
        await site.spend("publishes")
        version = release.new_version(
            index,
            index.candidate,
            (preview.files, preview.bytes),
            "publish",
            label or preview.label or f"Promotion of {name}",
            builder.signed(preview.provenance.inherited()),
        )
        await release.prepare(site, attempt, live, version, ledger.epoch, [preview.index_id])
    return await attempt.commit()


async def index_of(site: Site, preview: Preview) -> Index:
    index = await Versions(site).index(preview.index_id)
    if not (index and index.candidate):
        raise _incomplete()
    return index


async def list_previews(site: Site) -> dict[str, Preview]:
    state, ledger = await together(site.state(), site.ledger())
    return dict(ledger.current(state.head, site.clock()).previews)


async def find_preview(site: Site, name: str) -> Preview:
    if preview := (await list_previews(site)).get(name):
        return preview
    raise PublishError(Problem.NOT_FOUND, f"The site has no preview {name!r}, or it has ended")


async def end_preview(site: Site, name: str) -> None:
    """The next collection returns its space."""
    await find_preview(site, name)

    def without_preview(ledger: Ledger) -> Ledger:
        others = {each: preview for each, preview in ledger.previews.items() if each != name}
        return ledger.model_copy(update={"previews": others})

    await site.change_ledger(without_preview)


async def _check_fit_to_publish(builder: Builder, index: Index, live: Version | None) -> None:
    if not await builder.packs.check(index, {*live.index.packs} if live and live.index else ()):
        raise _incomplete()
    if found := await builder.content_in(index, "report"):
        report = QualityReport.model_validate(found)
        if not report.can_publish:
            raise Blocked(report)


async def _files_for_root(builder: Builder, index: Index) -> list[ArtifactFile]:
    """Enough files to tell whether there is a home page. Most sites need one page read."""
    tree = index.tree("served")
    near = await builder.packs.files([page] if (page := page_of(tree, HOME_PAGE)) else [])
    return near if any(file.path == HOME_PAGE for file in near) else await builder.packs.files(tree)


def _incomplete() -> PublishError:
    message = "Files of the preview have been removed from the store: publish it again"
    return PublishError(Problem.STORAGE_INVALID, message)


def _check_room(ledger: Ledger, name: str, provenance: Provenance) -> None:
    if earlier := ledger.previews.get(name):
        provenance.check_follows(earlier.provenance)
    elif len(ledger.previews) >= MAX_PREVIEWS:
        message = f"A site has up to {MAX_PREVIEWS} previews: end one, or reuse its name"
        raise PublishError(Problem.PREVIEW_LIMIT, message)
