"""The steps from a source to a version: store its files, decorate its pages, and record it.

Each action calls `start`, `store`, `decorate` and `prepare` in that order, and then commits.
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from gateway.concurrency import in_thread, together
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import OPERATOR, Holder, markdown_only
from gateway.publishing.access.quotas import PER_NAMESPACE
from gateway.publishing.build import release
from gateway.publishing.build.decorate import DonePage, decorated, pages_done_in
from gateway.publishing.build.render import RenderQueue
from gateway.publishing.build.sources import (
    Source,
    StoredSource,
    check_stored_rules,
    files_of,
)
from gateway.publishing.commit.operations import Attempt, HeadState, Site
from gateway.publishing.commit.snapshots import (
    SNIPPETS,
    ContentStore,
    Json,
    Snapshot,
    content_digest,
    decode_content,
    encode_content,
)
from gateway.publishing.commit.versions import (
    Action,
    SourceKind,
    Version,
    Versions,
    if_of_kind,
)
from gateway.publishing.files.flat import listed_files
from gateway.publishing.files.packs import Packs
from gateway.publishing.files.plans import Plans, no_manifest
from gateway.publishing.files.writer import PackWriter, check_admitted
from gateway.render.content import parse_content
from gateway.render.decoration.page import Decoration
from gateway.render.errors import RenderError
from gateway.render.quality import Inspection, QualityReport
from gateway.site.artifact import Artifact, ArtifactFile, checked_artifact, with_kept_assets
from gateway.site.contract import MAX_SITE_BYTES
from gateway.site.index import Candidate, ContentName, Index, Role
from gateway.site.ledger import Ledger, Provenance
from gateway.site.plan import Plan, PlanKind
from gateway.site.records import timestamp

_LINK_MARGIN_SECONDS = 60


class Blocked(PublishError):
    """The quality report has errors, so the version may be previewed but not published."""

    def __init__(self, report: QualityReport) -> None:
        first = report.issues[0]
        super().__init__(Problem.QUALITY_ERRORS, f"{first.title}. {first.detail}")
        self.report = report


class Build(NamedTuple):
    """A version whose files are all stored, and which could go live."""

    stored: StoredSource
    snapshot: Snapshot
    served: Artifact
    checks: Sequence[ArtifactFile] = ()
    report: QualityReport | None = None  # It is None if there was nothing to add or to warn of.


class Builder:
    """Builds one version of one site, with the rights of one token."""

    # These exist from `start` on.
    _ledger: Ledger
    _writer: PackWriter

    def __init__(
        self,
        site: Site,
        holder: Holder = OPERATOR,
        renders: RenderQueue | None = None,
        token_label: str | None = None,
    ) -> None:
        self.site = site
        self._token_label = token_label
        self.versions = Versions(site)
        self.contents = ContentStore(site.namespace)
        self.packs = Packs(site.namespace.storage, site.address)
        self._holder = holder
        self._renders = renders or RenderQueue()
        self._live: Version | None = None

    def render_turn(self) -> AbstractAsyncContextManager[None]:
        return self._renders.turn(self._holder)

    def signed(self, provenance: Provenance) -> Provenance:
        return provenance.model_copy(update={"published_by": self._token_label})

    async def snapshot_of(self, version: Version | None) -> Json:
        return await self._content_of(version, "snapshot") if version else {}

    async def report_of(self, version: Version) -> QualityReport | None:
        report = await self._content_of(version, "report")
        return QualityReport.model_validate(report) if report else None

    async def content_in(self, index: Index, name: ContentName) -> Json:
        if blob := index.contents.get(name):
            return await in_thread(decode_content, await self.packs.body(blob.extents))
        return {}

    async def check_content(self, json: Json) -> Snapshot:
        """Refuses content that is invalid, or that this token may not publish."""
        try:
            content = await in_thread(parse_content, json)
        except RenderError as error:
            raise PublishError(Problem.BAD_CONTENT, error.message) from None
        if content.has_code and not self._holder.trusted:
            raise markdown_only()
        return Snapshot(json, content)

    def may_show(self, kind: SourceKind, snapshot: Json) -> bool:
        """What another API server wrote is let through: it holds the secret, and did the checks."""
        return self._holder.trusted or not (kind == "prebuilt" or snapshot.get(SNIPPETS))

    def check_trust(self, kind: SourceKind, snapshot: Json) -> None:
        if not self.may_show(kind, snapshot):
            raise markdown_only()

    async def start(self, state: HeadState) -> Version | None:
        """Makes the live version, which it returns, the base of the one to be built."""
        live, ledger = await together(self.versions.of(state.head), self.site.ledger())
        self._live, self._ledger = live, ledger
        self._writer = PackWriter(self.packs, ledger.epoch, salt=str(state.revision))
        if live:
            self._writer.rely_on([live.number], live.index.records() if live.index else ())
        return live

    async def uploaded(self, kind: PlanKind, digest: str, plan: Plan | None) -> Artifact:
        """The files of a manifest, once they have all been sent."""
        if plan is None:
            if artifact := await listed_files(self.site.namespace, kind, digest):
                return artifact
            raise no_manifest(kind, digest)
        check_admitted(self._ledger, plan.epoch, plan.bases)
        if plan.fresh:
            self._start_afresh()
        self._writer.rely_on(plan.bases, (page.extent for page in plan.tree), plan.epoch)
        return await Plans(self.site, kind).collect(plan)

    async def store(self, source: Source, keep_assets: Sequence[str] = ()) -> StoredSource:
        build = artifact = await self._packed(source.artifact)
        await check_stored_rules(self.packs, build)
        if keep_assets and (before := if_of_kind(self._live, source.kind)):
            # The same build again, as a repeated CI job sends, still has tabs of the one before it.
            is_repeat = build.digest == before.record.build
            old = await files_of(self.site, before, "source" if is_repeat else "build")
            artifact = await self._packed(
                await in_thread(with_kept_assets, build, old, keep_assets)
            )
            if artifact.digest != build.digest:
                await self.site.spend("emitted_bytes", artifact.size)
        return StoredSource(source._replace(artifact=artifact), build)

    async def decorate(
        self,
        stored: StoredSource,
        snapshot: Snapshot,
        *,
        preview: bool = False,
        skip_if_plain: bool = False,
    ) -> Build:
        """Adds the snippets and style classes to the pages, and checks their quality."""
        source = stored.source
        if skip_if_plain and (await in_thread(Decoration, snapshot.content)).is_empty:
            return Build(stored, snapshot, source.artifact, report=self._warnings_of(source))
        self.check_trust(source.kind, snapshot.json)
        room = MAX_SITE_BYTES if self._holder.trusted else PER_NAMESPACE["emitted_bytes"]
        async with self.render_turn():
            done = await self._pages_done(source, snapshot)
            root, scratch = self.site.address.path, self._renders.scratch
            work = decorated(self.packs, root, source, snapshot.content, done, scratch, room)
            async with work as (files, checks, report):
                if not (preview or report.can_publish):
                    raise Blocked(report)
                served = await in_thread(checked_artifact, files)
                if served.digest != source.artifact.digest:
                    await self.site.spend("emitted_bytes", served.size)
                packed = await self._writer.pack([*files, *checks])
        served = await in_thread(Artifact, packed[: len(files)])
        return Build(stored, snapshot, served, packed[len(files) :], report)

    async def redecorate(
        self, live: Version, snapshot: Snapshot, *, preview: bool = False
    ) -> Build:
        """The files of `live`, even if a newer renderer would make others of the same document."""
        site, record = live.site, live.record
        self.check_trust(record.kind, snapshot.json)
        await self.site.spend("previews" if preview else "publishes")
        async with self.render_turn():
            artifact = build = await self._packed(await files_of(self.site, live, "source"))
            if record.build != record.source:
                files = (await files_of(self.site, live, "build")).files
                build = Artifact(await self._writer.pack(files, artifact.files))
        facts = (site.source_digest, site.title, site.notes, site.skipped_assets)
        vault, provenance = live.index.vault if live.index else None, live.provenance.inherited()
        source = Source(record.kind, artifact, *facts, vault=vault, provenance=provenance)
        return await self.decorate(StoredSource(source, build), snapshot, preview=preview)

    async def prepare(
        self, attempt: Attempt, build: Build, action: Action, label: str | None = None
    ) -> None:
        """Makes the version durable, and leaves the operation with only its commit to do."""
        index, provenance = await self._index(build), self.signed(build.stored.source.provenance)
        totals = (len(build.served.files), build.served.size)
        version = release.new_version(index, _candidate(build), totals, action, label, provenance)
        relied_on = (self._writer.oldest_epoch, self._writer.bases)
        await release.prepare(self.site, attempt, self._live, version, *relied_on)

    async def keep_for_preview(self, build: Build, seconds: int) -> str:
        """Stores an index that lasts as long as a link to it, and returns its id."""
        index, index_id = await self._index(build), secrets.token_hex(32)
        expiry = {"expires_at": timestamp(time.time() + seconds + _LINK_MARGIN_SECONDS)}
        await self.versions.save_index(index_id, index.model_copy(update=expiry))
        # A preview has no commit at which to check the token again, yet its link will outlast it.
        ledger, _ = await together(self.site.ledger(), self.site.namespace.check_rights())
        self.check_admitted(ledger)
        return index_id

    async def save_preview(self, build: Build) -> str:
        """Stores an index for the ledger to name, and returns its id."""
        index, index_id = await self._index(build), secrets.token_hex(32)
        candidate = {"candidate": _candidate(build)}
        await self.versions.save_index(index_id, index.model_copy(update=candidate))
        return index_id

    def check_admitted(self, ledger: Ledger) -> None:
        """Refuses a build whose files a collector may have removed before its index was stored."""
        check_admitted(ledger, self._writer.oldest_epoch, self._writer.bases)

    def _warnings_of(self, source: Source) -> QualityReport | None:
        """A report of only what the renderer found, for a site whose pages are not checked."""
        if not source.issues:
            return None
        paths = (file.path for file in source.artifact.files)
        inspection = Inspection(paths, self.site.address.path)
        inspection.add(source.issues)
        return inspection.report()

    def _start_afresh(self) -> None:
        """Forgets the live version, and gives packs names that no earlier one can have."""
        self._live = None
        self._writer = PackWriter(self.packs, self._ledger.epoch, salt=secrets.token_hex(8))

    async def _index(self, build: Build) -> Index:
        source, built = build.stored.source.artifact, build.stored.build
        trees: dict[Role, Sequence[ArtifactFile]] = {"served": build.served.files}
        if source.digest != build.served.digest:
            trees["source"] = source.files
        if built.digest != source.digest:
            trees["build"] = built.files
        if build.checks:
            trees["checks"] = build.checks
        contents: dict[ContentName, bytes] = {}
        if build.snapshot.json:
            contents["snapshot"] = await in_thread(encode_content, build.snapshot.json)
        if build.report:
            contents["report"] = encode_content(build.report.model_dump())
        vault = build.stored.source.vault
        return await release.write_index(self._writer, build.served.digest, trees, contents, vault)

    async def _packed(self, artifact: Artifact) -> Artifact:
        if all(file.extents or not file.size for file in artifact.files):
            return artifact
        index = self._live and self._live.index
        stored = await self.packs.files(index.tree("source")) if index else ()
        return await in_thread(Artifact, await self._writer.pack(artifact.files, stored))

    async def _pages_done(self, source: Source, snapshot: Snapshot) -> dict[str, DonePage]:
        live = if_of_kind(self._live, source.kind)
        digest = await in_thread(content_digest, snapshot.json)
        if live and live.index and live.record.snapshot == digest:
            return await pages_done_in(self.packs, live.index, source)
        return {}

    async def _content_of(self, version: Version, name: ContentName) -> Json:
        if version.index is None:
            return await self.contents.load(getattr(version.record, name))
        return await self.content_in(version.index, name)


def _candidate(build: Build) -> Candidate:
    source = build.stored.source
    return Candidate(
        kind=source.kind,
        build=build.stored.build.digest,
        source=source.artifact.digest,
        source_digest=source.digest,
        notes=source.notes,
        skipped_assets=source.skipped_assets,
        title=source.title,
    )
