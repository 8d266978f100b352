"""The steps from a source to a version: store its files, decorate its pages, and record it.

Each action calls them in that order, and then commits. A preview stops short of the record.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from gateway.concurrency import Progress, in_thread, silently
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import OPERATOR, Holder, markdown_only
from gateway.publishing.access.quotas import PER_NAMESPACE
from gateway.publishing.build.decorate import decorated
from gateway.publishing.build.render import RenderQueue
from gateway.publishing.build.sources import Source, StoredSource, source_of, store_source
from gateway.publishing.commit.operations import Site, StoredArtifact
from gateway.publishing.commit.snapshots import SNIPPETS, ContentStore, Json, Snapshot
from gateway.publishing.commit.versions import (
    Action,
    SourceKind,
    Version,
    VersionRecord,
    Versions,
    if_of_kind,
)
from gateway.publishing.files.objects import store_artifact
from gateway.render.content import parse_content
from gateway.render.decoration import Decoration
from gateway.render.errors import RenderError
from gateway.render.quality import QualityReport
from gateway.site.artifact import Artifact
from gateway.site.contract import MAX_SITE_BYTES
from gateway.site.records import Operation


class Blocked(PublishError):
    """The quality report has errors, so the version may be previewed but not published."""

    def __init__(self, report: QualityReport) -> None:
        first = report.issues[0]
        super().__init__(Problem.QUALITY_ERRORS, f"{first.title}. {first.detail}")
        self.report = report


class Build(NamedTuple):
    """An artifact that is stored, and could go live."""

    stored: StoredSource
    snapshot: Snapshot
    served: Artifact | None = None  # None if there was nothing to add to the source
    report: QualityReport | None = None

    @property
    def digest(self) -> str:
        return self.served.digest if self.served else self.stored.digest


class Builder:
    """Builds versions of one site, with the rights of one token."""

    def __init__(
        self,
        site: Site,
        holder: Holder = OPERATOR,
        renders: RenderQueue | None = None,
        progress: Progress = silently,
    ) -> None:
        self.site = site
        self.versions = Versions(site)
        self.contents = ContentStore(site.namespace)
        self._holder = holder
        self._renders = renders or RenderQueue()
        self._progress = progress

    def render_turn(self) -> AbstractAsyncContextManager[None]:
        return self._renders.turn(self._holder)

    async def snapshot_of(self, version: Version | None) -> Json:
        return await self.contents.load(version and version.record.snapshot)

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

    async def check_may_restore(self, version: Version) -> None:
        if not self._holder.trusted:
            self.check_trust(version.record.kind, await self.snapshot_of(version))

    async def store(
        self, source: Source, live: Version | None, keep_assets: Sequence[str] = ()
    ) -> StoredSource:
        return await store_source(self.site, source, live, keep_assets, self._progress)

    async def decorate(
        self,
        stored: StoredSource,
        snapshot: Snapshot,
        live: Version | None,
        *,
        preview: bool = False,
        skip_if_plain: bool = False,
    ) -> Build:
        """Adds the snippets and style classes to the pages, and checks their quality."""
        if skip_if_plain and (await in_thread(Decoration, snapshot.content)).is_empty:
            return Build(stored, snapshot)
        self.check_trust(stored.source.kind, snapshot.json)
        namespace, before = self.site.namespace, if_of_kind(live, stored.source.kind)
        room = MAX_SITE_BYTES if self._holder.trusted else PER_NAMESPACE["emitted_bytes"]
        work = decorated(self.site, stored, snapshot.content, self._renders.scratch, room)
        async with self.render_turn(), work as (served, report):
            if not (preview or report.can_publish):
                raise Blocked(report)
            if differs := served.digest != stored.source.artifact.digest:
                await self.site.spend("emitted_bytes", served.size)
                reuse = [stored.digest, *([before.site.digest] if before else [])]
                await store_artifact(namespace.storage, namespace.key8, served, reuse=reuse)
        if preview:  # A preview has no commit, but its link will outlast the token.
            await namespace.check_rights()
        return Build(stored, snapshot, served if differs else None, report)

    async def redecorate(
        self, live: Version, snapshot: Snapshot, *, preview: bool = False
    ) -> Build:
        """The files of `live`, even if a newer renderer would make others of the same document."""
        self.check_trust(live.record.kind, snapshot.json)
        await self.site.spend("previews" if preview else "publishes")
        async with self.render_turn():
            stored = await source_of(self.site.namespace, live)
        return await self.decorate(stored, snapshot, live, preview=preview)

    async def record(
        self, operation: Operation, build: Build, action: Action, label: str | None = None
    ) -> StoredArtifact:
        """Makes the version durable, ahead of the head that will name it."""
        source, report = build.stored.source, build.report
        record = VersionRecord(
            v=1,
            action=action,
            label=label,
            kind=source.kind,
            build=build.stored.build,
            source=build.stored.digest,
            snapshot=await self.contents.save(build.snapshot.json),
            report=await self.contents.save(report.model_dump() if report else {}),
        )
        await self.versions.save(operation.id, build.digest, record)
        served = build.served or source.artifact
        totals = (len(served.files), served.size, source.notes, source.skipped_assets)
        return StoredArtifact(build.digest, source.digest, *totals, source.title)
