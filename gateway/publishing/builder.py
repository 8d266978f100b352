"""From a source to a candidate: keep old assets, decorate the pages, and store the files."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import chain
from typing import Literal, NamedTuple

from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.commit import Candidate, HeadFacts, check_quality
from gateway.publishing.decorate import Decorated, decorated
from gateway.publishing.site import OpenSite
from gateway.publishing.writer import PackWriter
from gateway.render.content import Content, parse_content
from gateway.render.decoration.page import Decoration
from gateway.render.errors import Issue, RenderError
from gateway.render.quality import Inspection
from gateway.site.addresses import link_base, telling_files
from gateway.site.artifact import Artifact, ArtifactFile, check_rules, with_kept_assets
from gateway.site.index import BLOCK_BYTES, Blob, Index, Plan, Role
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES
from gateway.site.version import (
    ContentName,
    Json,
    LinkBase,
    Provenance,
    SourceKind,
    StoredContent,
    VersionRecord,
    content_digest,
)
from gateway.versions.packed import PackedVersion
from gateway.versions.version import Version

# A preview may have quality errors. A dry run stores nothing, and its files are not decorated.
Purpose = Literal["publication", "preview", "dry run"]


class Snapshot(NamedTuple):
    json: Json  # verbatim, since preimages are hashes of its parts
    content: Content


class SiteSource(NamedTuple):
    """A site's files before any snippet or style is added, which is where every change starts."""

    kind: SourceKind
    build: Artifact
    about: HeadFacts
    provenance: Provenance = Provenance()
    keep_assets: Sequence[str] = ()  # globs for the files of the live build to keep,
    kept: Artifact | None = None  # or else the build with those that it has kept already
    issues: Sequence[Issue] = ()  # found while rendering
    vault: str | None = None  # the digest of the manifest that was rendered
    plan: Plan | None = None  # the upload that brought the files


async def check_content(site: OpenSite, json: Json) -> Snapshot:
    """Refuses content that is invalid, or that the token may not publish."""
    try:
        content = await in_thread(parse_content, json)
    except RenderError as error:
        raise PublishError(Problem.BAD_CONTENT, error.message) from None
    if content.has_code:
        site.actor.require_trust()
    return Snapshot(json, content)


async def build(
    site: OpenSite,
    source: SiteSource,
    snapshot: Snapshot,
    purpose: Purpose,
    *,
    always_check: bool = True,
) -> Candidate:
    """Builds on the live version. Without `always_check`, only decorated pages are checked."""
    plan = source.plan
    base = None if plan and plan.fresh else await site.live()
    # A copy keeps its content type, and only within one kind does a path always have the same
    # one: `a.html` is a page in a prebuilt site, and a download in a rendered one.
    kin = base if base and base.record.kind == source.kind else None
    await _check_rules(site, source.build, kin)
    plain = source.kept or await _with_kept_assets(site, source, kin, purpose)

    async with AsyncExitStack() as working:
        # Its few reads go on beside the others, so that they add no round trip.
        finding_base = asyncio.create_task(_link_base(site, source, kin))
        working.callback(finding_base.cancel)
        if always_check or not (await in_thread(Decoration, snapshot.content)).is_empty:
            site.actor.require_trust_for(source.kind, snapshot.json)
            await working.enter_async_context(site.renders.turn(site.actor.tenant))
            is_same = kin and kin.record.snapshot == await in_thread(content_digest, snapshot.json)
            done = kin if is_same and isinstance(kin, PackedVersion) else None
            pages = decorated(
                site, plain, source.kind, snapshot.content, source.issues, done, finding_base
            )
            result = await working.enter_async_context(pages)
        else:
            result = _undecorated(site, plain, source.issues)
        served, checks, report = result
        if purpose == "publication":  # The guards would refuse it too, once it was stored.
            check_quality(report)

        trees: dict[Role, Sequence[ArtifactFile]] = {"served": served.files}
        trees |= {"source": plain.files} if plain.digest != served.digest else {}
        trees |= {"build": source.build.files} if source.build.digest != plain.digest else {}
        trees |= {"checks": checks} if checks else {}
        given: dict[ContentName, Json] = {
            "snapshot": snapshot.json,
            "report": report.model_dump() if report else {},
        }
        contents = {name: value for name, value in given.items() if value}

        writer = PackWriter(site, base, fresh=bool(plan and plan.fresh))
        if plan:
            writer.rely_on(plan.bases, (page.extent for page in plan.tree), plan.epoch)
        files: Sequence[ArtifactFile] = plain.files
        index = None
        if purpose != "dry run":
            if "source" in trees:
                await site.spend("emitted_bytes", served.size)
            index, files = await _store(writer, base, served.digest, trees, contents)
            index = index.model_copy(update={"vault": source.vault})
        found_base = await finding_base

    digests = {name: blob.sha256 for name, blob in index.contents.items()} if index else {}
    record = VersionRecord(
        kind=source.kind,
        build=source.build.digest,
        source=plain.digest,
        snapshot=digests.get("snapshot"),
        report=digests.get("report"),
        provenance=source.provenance,
        link_base=found_base,
    )
    relied_on = (writer.oldest_epoch, writer.bases)
    return Candidate(served.digest, files, source.about, record, report, index, *relied_on)


async def redecorate(
    site: OpenSite, live: Version, snapshot: Snapshot, purpose: Purpose
) -> Candidate:
    """Builds the live files with other content, even if a newer renderer would make other files."""
    record = live.record
    site.actor.require_trust_for(record.kind, snapshot.json)
    await site.spend("previews" if purpose == "preview" else "publishes")
    async with site.renders.turn(site.actor.tenant):
        kept = made = await in_thread(Artifact, await live.files("source"))
        if record.build != record.source:
            made = await in_thread(Artifact, await live.files("build"))
    provenance = (await live.provenance()).inherited()
    vault = live.index.vault if isinstance(live, PackedVersion) else None
    source = SiteSource(
        record.kind, made, HeadFacts.of(live.site), provenance, kept=kept, vault=vault
    )
    return await build(site, source, snapshot, purpose)


async def _check_rules(site: OpenSite, files: Artifact, kin: Version | None) -> None:
    """Refuses bad rule files, unless they are the live ones. Little of a huge one is read."""
    rules = [file for file in files.files if file.path in RULE_FILES]
    live = kin.index.rule_files if isinstance(kin, PackedVersion) else {}
    if {file.path: file.sha256 for file in rules} != {name: live[name].sha256 for name in live}:
        await in_thread(check_rules, await _starts(site, rules))


async def _link_base(site: OpenSite, source: SiteSource, kin: Version | None) -> LinkBase:
    if source.kind != "prebuilt":
        return LinkBase()
    if kin and kin.record.link_base and kin.record.build == source.build.digest:
        return kin.record.link_base
    files = source.build.files
    # A dry run may lack some.
    telling = [file for file in telling_files(files) if file.extents or file.source]
    return await in_thread(link_base, files, await _starts(site, telling))


async def _starts(site: OpenSite, files: Sequence[ArtifactFile]) -> dict[str, bytes]:
    """Reads the first block of each file, or of a rule file enough to tell that it is too large."""

    async def read(file: ArtifactFile) -> tuple[str, bytes]:
        blocks = MAX_FILE_BYTES // BLOCK_BYTES + 1 if file.path in RULE_FILES else 1
        body = await site.packs.body(file._replace(extents=file.extents[:blocks]))
        return file.path, body[: blocks * BLOCK_BYTES]

    return dict(await for_each(files, read))


async def _with_kept_assets(
    site: OpenSite, source: SiteSource, kin: Version | None, purpose: Purpose
) -> Artifact:
    if not (source.keep_assets and kin):
        return source.build
    # The same build again, as a repeated CI job sends, still has tabs of the one before it.
    old = await kin.files("source" if source.build.digest == kin.record.build else "build")
    kept = await in_thread(with_kept_assets, source.build, old, source.keep_assets)
    if kept.digest != source.build.digest and purpose != "dry run":
        await site.spend("emitted_bytes", kept.size)
    return kept


def _undecorated(site: OpenSite, files: Artifact, issues: Sequence[Issue]) -> Decorated:
    """Leaves the pages unchecked, and reports only what the renderer found."""
    if not issues:
        return Decorated(files, (), None)
    inspection = Inspection((file.path for file in files.files), site.address.path)
    inspection.add(issues)
    return Decorated(files, (), inspection.report())


async def _store(
    writer: PackWriter,
    base: Version | None,
    digest: str,
    trees: Mapping[Role, Sequence[ArtifactFile]],
    contents: Mapping[ContentName, Json],
) -> tuple[Index, Sequence[ArtifactFile]]:
    """Stores the files, the pages and the contents. Returns their index, and the served files."""
    stored = await base.files("source") if isinstance(base, PackedVersion) else ()
    files = dict(zip(trees, await writer.pack([*trees.values()], stored), strict=True))
    bodies = await in_thread(lambda: [StoredContent(value=v).encode() for v in contents.values()])
    pages, blobs = await writer.write_trees([*files.values()], bodies)
    await writer.flush()

    def index() -> Index:
        packs = {extent.pack for file in chain(*files.values()) for extent in file.extents}
        packs.update(extent.pack for extent in chain(blobs, (p.extent for p in chain(*pages))))
        rule_files = (file for file in files["served"] if file.path in RULE_FILES)
        return Index(
            v=1,
            digest=digest,
            epoch=writer.epoch,
            trees=dict(zip(trees, pages, strict=True)),
            rule_files={file.path: Blob(file.sha256, file.extents) for file in rule_files},
            contents={
                name: Blob(at.sha256, (at,)) for name, at in zip(contents, blobs, strict=True)
            },
            packs=sorted(packs),
        )

    return await in_thread(index), files["served"]
