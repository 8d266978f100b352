"""Publishing new files in place of a whole site."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gateway.concurrency import Progress, in_thread, silently, together
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.guards import check_home_page, check_project, check_sequence
from gateway.publishing.build.builder import Build, Builder
from gateway.publishing.build.render import RenderQueue, render_vault
from gateway.publishing.build.sources import Source, served_file
from gateway.publishing.commit.operations import HeadState, Receipt, Site
from gateway.publishing.commit.snapshots import DECORATIONS, Json, Snapshot, decorations_in
from gateway.publishing.commit.versions import Version
from gateway.publishing.files.plans import Plans, no_manifest
from gateway.publishing.files.vaults import readable, uploaded_file
from gateway.render.markdown.options import SEARCH_DOCS, VaultOptions
from gateway.site.artifact import Artifact, file_of
from gateway.site.ledger import Provenance
from gateway.site.plan import Plan, PlanKind
from gateway.site.records import Operation

# What a vault within one request may grow into, which is also the most that the Worker serves.
MAX_EMITTED_FILES = 3500
MAX_EMITTED_BYTES = 256 * 2**20


class Prebuilt(NamedTuple):
    """Uploaded files that are served as they are."""

    digest: str
    title: str | None = None


class Vault(NamedTuple):
    """Notes and attachments that the server renders."""

    digest: str | None  # This names an uploaded manifest. Without one, the next two have files.
    inline: Mapping[str, bytes]
    uploads: Mapping[str, str]  # This has the id of each path's presigned upload.
    options: VaultOptions
    origin: str


class Submission(NamedTuple):
    """The files of a publication or a preview, and what is to be recorded of them."""

    files: Prebuilt | Vault
    keep_assets: Sequence[str] = ()
    label: str | None = None
    provenance: Provenance = Provenance()
    # Format 1 kept its manifests by namespace, so the files of one may be any site's.
    may_use_old_manifests: bool = False


async def publish(
    builder: Builder,
    operation: Operation,
    request: Json,
    submission: Submission,
    *,
    same_project: bool,
    allow_no_index: bool,
) -> Receipt:
    """The site gets the request's snippets and style classes, or else keeps its live ones."""
    site, decorations = builder.site, await builder.check_content(decorations_in(request))
    attempt = await site.begin("publish", operation, request)
    if attempt.needs_build:
        await check_sequence(site, attempt.state, submission.provenance)
        if same_project:
            await check_project(site, attempt.state, submission.provenance)
        build = await build_site(builder, attempt.state, decorations, submission)
        if not allow_no_index:
            await check_home_page(site, attempt.state, build.served.files)
        await builder.prepare(attempt, build, "publish", submission.label)
    return await attempt.commit()


async def build_site(
    builder: Builder,
    state: HeadState,
    decorations: Snapshot,
    submission: Submission,
    *,
    preview: bool = False,
) -> Build:
    files = submission.files
    kind: PlanKind = "vault" if isinstance(files, Vault) else "prebuilt"
    plans = Plans(builder.site, kind)
    live, plan = await together(
        builder.start(state), plans.find(files.digest) if files.digest else asyncio.sleep(0)
    )
    if files.digest and not (plan or submission.may_use_old_manifests):
        raise no_manifest(kind, files.digest)
    kept = {} if decorations.json.keys() >= {*DECORATIONS} else await _live_content(builder, live)
    snapshot = await builder.check_content(decorations_in(kept) | decorations.json)
    if isinstance(files, Vault):
        source = await _rendered(builder, files, plan, live, preview)
    else:
        artifact = await builder.uploaded("prebuilt", files.digest, plan)
        source = Source("prebuilt", artifact, artifact.source_digest, files.title)
    stored = await builder.store(
        source._replace(provenance=submission.provenance), submission.keep_assets
    )
    return await builder.decorate(stored, snapshot, preview=preview, skip_if_plain=True)


async def publish_artifact(
    site: Site,
    operation: Operation,
    artifact: Artifact,
    progress: Progress = silently,
    *,
    keep_assets: Sequence[str] = (),
    scratch: Path | None = None,
    label: str | None = None,
) -> Receipt:
    """Publishes files that are at hand, with the operator's rights."""
    request: Json = {"operation": operation.model_dump(), "artifact": artifact.digest}
    if keep_assets:
        request["keepAssets"] = list(keep_assets)
    builder = Builder(site, renders=RenderQueue(scratch))
    attempt = await site.begin("publish", operation, request)
    if attempt.needs_build:
        await Plans(site, "prebuilt").upload(artifact, progress)
        submission = Submission(Prebuilt(artifact.digest), keep_assets)
        build = await build_site(
            builder, attempt.state, await builder.check_content({}), submission
        )
        await builder.prepare(attempt, build, "publish", label)
    return await attempt.commit()


async def _live_content(builder: Builder, live: Version | None) -> Json:
    try:
        return await builder.snapshot_of(live)
    except PublishError as error:
        if error.problem is not Problem.STORAGE_INVALID:
            raise
        message = (
            "The live version's snippets and styles are lost, and would be dropped. Send both "
            "lists with the request, or delete the site, publish it and add them again"
        )
        raise PublishError(error.problem, message) from error


async def _rendered(
    builder: Builder, vault: Vault, plan: Plan | None, live: Version | None, preview: bool
) -> Source:
    namespace = builder.site.namespace
    async with builder.render_turn():
        if not preview:
            await builder.site.spend("publishes")
        if vault.digest:
            files = await readable(
                builder.packs, await builder.uploaded("vault", vault.digest, plan)
            )
        else:
            files = await in_thread(lambda: [file_of(*each) for each in vault.inline.items()])
            files += [await uploaded_file(namespace, *each) for each in vault.uploads.items()]
        docs = await _live_docs(builder.site, live, is_fresh=bool(plan and plan.fresh))
        root = builder.site.address.path
        source = await render_vault(files, vault.options, root, vault.origin, docs)
    artifact = source.artifact
    if not vault.digest and (
        len(artifact.files) > MAX_EMITTED_FILES or artifact.size > MAX_EMITTED_BYTES
    ):
        largest = max(artifact.files, key=lambda file: file.size).path
        raise PublishError(
            Problem.SITE_TOO_LARGE,
            f"`files` may render to {MAX_EMITTED_FILES:,} files and {MAX_EMITTED_BYTES // 2**20} "
            f"MiB, and the largest here is {largest!r}: send a vault's manifest instead",
        )
    await builder.site.spend("emitted_bytes", artifact.size)
    return source._replace(vault=vault.digest)


async def _live_docs(site: Site, live: Version | None, *, is_fresh: bool) -> bytes | None:
    """The file from which notes keep their addresses."""
    if live is None or live.record.kind == "prebuilt":
        return None
    try:
        return await served_file(site, live, SEARCH_DOCS)
    except PublishError as error:
        if is_fresh and error.problem is Problem.STORAGE_INVALID:
            return None  # `--fresh` must be able to replace a damaged version.
        raise
