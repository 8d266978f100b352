"""The one way to publish: a source is stored, decorated with its content, checked and committed.

A preview takes the same steps, short of the commit.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gateway.publishing.actor import markdown_only
from gateway.publishing.artifact import Artifact
from gateway.publishing.concurrency import off_loop
from gateway.publishing.decorating import decorated
from gateway.publishing.errors import Blocked, Problem, PublishError
from gateway.publishing.operations import Built, Receipt, Site, State
from gateway.publishing.progress import Progress, silently
from gateway.publishing.quotas import PER_NAMESPACE
from gateway.publishing.rendering import RenderQueue, render_content
from gateway.publishing.shares import Holder
from gateway.publishing.snapshots import (
    SNIPPETS,
    Contents,
    Json,
    Snapshot,
    decorations_in,
    snapshot_of,
)
from gateway.publishing.sources import Base, Source, alike, base_of, store_source
from gateway.publishing.upload import store_artifact
from gateway.publishing.versions import Action, Makeup, SourceKind, Version, Versions
from gateway.render.decoration import Decoration
from gateway.render.quality import QualityReport
from gateway.site.records import MAX_SITE_BYTES, Operation


class Staged(NamedTuple):
    """An artifact that is stored, and could go live."""

    base: Base
    snapshot: Snapshot
    served: Artifact | None = None  # None if there was nothing to add to the source
    report: QualityReport | None = None

    @property
    def digest(self) -> str:
        return self.served.digest if self.served else self.base.digest


@dataclass(frozen=True)
class Builder:
    site: Site
    trusted: bool
    renders: RenderQueue = field(default_factory=RenderQueue)
    progress: Progress = silently
    holder: Holder = field(default=Holder(trusted=True))  # whose place a render takes

    @property
    def versions(self) -> Versions:
        return Versions(self.site)

    @property
    def contents(self) -> Contents:
        return Contents(self.site.namespace)

    async def publish(
        self,
        operation: Operation,
        request: Json,
        make_source: Callable[[], Awaitable[Source]],
        keep_assets: Sequence[str] = (),
        label: str | None = None,
    ) -> Receipt:
        """New files, with the request's snippets and style classes or else the live ones.

        `make_source` is called only if no earlier try has prepared a result.
        """
        own = await self.admit(decorations_in(request))

        async def build(state: State) -> Built:
            live = await self.versions.of(state.head)
            kept = decorations_in(await self.contents.load(live and live.makeup.snapshot))
            snapshot = await self.admit(kept | own.json)
            source = await make_source()
            base = await store_source(
                self.site.namespace, source, live, keep_assets, self.progress, self.site.quota
            )
            staged = Staged(base, snapshot)
            if not (await off_loop(Decoration, snapshot.content)).is_empty:
                staged = await self._stage(base, snapshot, live, preview=False)
            return await self.record(operation, staged, "publish", label)

        return await self.site.publish(operation, request, build)

    async def redecorate(
        self, operation: Operation, request: Any, decorations: Json, label: str | None
    ) -> Receipt:
        """The live files, with other snippets or style classes."""
        absent = PublishError(Problem.NOT_FOUND, "No site is live at this slug")

        async def build(state: State) -> Built:
            if (live := await self.versions.of(state.head)) is None:
                raise absent
            snapshot = await self.admit(
                await self.contents.load(live.makeup.snapshot) | decorations
            )
            staged = await self.stage_over(live, snapshot, preview=False)
            return await self.record(operation, staged, "content", label)

        await self.admit(decorations)
        if (await self.site.state()).head is None:  # a mistyped slug would use up a slot
            raise absent
        return await self.site.publish(operation, request, build)

    async def stage_over(self, live: Version, snapshot: Snapshot, *, preview: bool) -> Staged:
        """The files of `live`, even if a newer renderer would make others of the same document."""
        self._check_trust(live.makeup.kind, snapshot.json)
        await self.spend("previews" if preview else "publishes")
        async with self.renders.turn(self.holder):
            base = await base_of(self.site.namespace, live)
        return await self._stage(base, snapshot, live, preview=preview)

    async def stage_draft(self, live: Version | None, draft: Snapshot, *, preview: bool) -> Staged:
        """The draft's document, or without one the live files. A list that it omits stays live."""
        kept = await self.contents.load(live and live.makeup.snapshot)
        has_document = bool(draft.content.document)
        if kept.get("document") and not has_document:
            draft = await self.admit(kept | decorations_in(draft.json))
        elif decorations_in(kept).keys() - draft.json.keys():
            draft = await self.admit(decorations_in(kept) | draft.json)
        if live and not has_document:
            return await self.stage_over(live, draft, preview=preview)
        await self.spend("previews" if preview else "publishes")
        async with self.renders.turn(self.holder):
            source = await render_content(draft.content)
        await self.spend("emitted_bytes", source.artifact.size)
        base = await store_source(self.site.namespace, source, live)
        return await self._stage(base, draft, live, preview=preview)

    async def record(
        self, operation: Operation, staged: Staged, action: Action, label: str | None = None
    ) -> Built:
        """Makes the version durable, ahead of the head that will name it."""
        source, report = staged.base.source, staged.report
        makeup = Makeup(
            v=1,
            action=action,
            label=label,
            kind=source.kind,
            build=staged.base.build,
            source=staged.base.digest,
            snapshot=await self.contents.save(staged.snapshot.json),
            report=await self.contents.save(report.model_dump() if report else {}),
        )
        await self.versions.save(operation.id, staged.digest, makeup)
        served = staged.served or source.artifact
        totals = (len(served.files), served.size, source.notes, source.skipped_assets)
        return Built(staged.digest, source.digest, *totals, source.title)

    async def admit(self, json: Json) -> Snapshot:
        """Content that is valid, and that this publisher may have."""
        snapshot = await snapshot_of(json)
        if snapshot.content.has_code and not self.trusted:
            raise markdown_only()
        return snapshot

    def may_show(self, kind: SourceKind, snapshot: Json) -> bool:
        """What another API server wrote is let through: it holds the secret, and did the checks."""
        return self.trusted or not (kind == "prebuilt" or snapshot.get(SNIPPETS))

    async def check_trust_in(self, version: Version) -> None:
        if not self.trusted:
            snapshot = await self.contents.load(version.makeup.snapshot)
            self._check_trust(version.makeup.kind, snapshot)

    async def spend(self, name: str, amount: int = 1) -> None:
        if self.site.quota:
            await self.site.quota.spend(name, amount)

    def _check_trust(self, kind: SourceKind, snapshot: Json) -> None:
        if not self.may_show(kind, snapshot):
            raise markdown_only()

    async def _stage(
        self, base: Base, snapshot: Snapshot, live: Version | None, *, preview: bool
    ) -> Staged:
        self._check_trust(base.source.kind, snapshot.json)
        namespace, before = self.site.namespace, alike(live, base.source.kind)
        room = MAX_SITE_BYTES if self.trusted else PER_NAMESPACE["emitted_bytes"]
        work = decorated(self.site, base, snapshot.content, self.renders, self.holder, room)
        async with work as (served, report):
            if not (preview or report.can_publish):
                raise Blocked(report)
            if differs := served.digest != base.source.artifact.digest:
                await self.spend("emitted_bytes", served.size)
                reuse = [base.digest, *([before.site.digest] if before else [])]
                await store_artifact(namespace.storage, namespace.key8, served, reuse=reuse)
        if preview:  # it has no commit, but its link will outlast the token
            await namespace.check_rights()
        return Staged(base, snapshot, served if differs else None, report)
