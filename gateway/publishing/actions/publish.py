"""Publishing new files in place of a whole site."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gateway.concurrency import Progress, in_thread, silently
from gateway.errors import Problem, PublishError
from gateway.publishing.build.builder import Builder
from gateway.publishing.build.render import RenderQueue, render_vault
from gateway.publishing.build.sources import Source
from gateway.publishing.commit.operations import Receipt, Site
from gateway.publishing.commit.snapshots import Json, decorations_in
from gateway.publishing.files.manifests import Manifests
from gateway.publishing.files.vaults import stored_vault, uploaded_file
from gateway.render.markdown.options import VaultOptions
from gateway.site.artifact import Artifact, file_of
from gateway.site.records import Operation

# What a vault within one request may grow into, which is also the most that the Worker serves.
MAX_EMITTED_FILES = 3500
MAX_EMITTED_BYTES = 256 * 2**20


class Prebuilt(NamedTuple):
    """Files that are served as they are."""

    files: Artifact | str  # at hand, or the digest of an uploaded manifest
    title: str | None = None


class Vault(NamedTuple):
    """Notes and attachments that the server renders."""

    digest: str | None  # of an uploaded manifest; without one, the files are in the next two
    inline: Mapping[str, bytes]
    uploads: Mapping[str, str]  # the id of each path's presigned upload
    options: VaultOptions
    origin: str


async def publish(
    builder: Builder,
    operation: Operation,
    request: Json,
    files: Prebuilt | Vault,
    keep_assets: Sequence[str] = (),
    label: str | None = None,
) -> Receipt:
    """The site gets the request's snippets and style classes, or else keeps its live ones."""
    decorations = await builder.check_content(decorations_in(request))
    attempt = await builder.site.begin("publish", operation, request)
    if attempt.needs_build:
        live = await builder.versions.of(attempt.state.head)
        live_decorations = decorations_in(await builder.snapshot_of(live))
        snapshot = await builder.check_content(live_decorations | decorations.json)
        if isinstance(files, Vault):
            source = await _rendered(builder, files)
        else:
            source = await _as_given(builder, files)
        stored = await builder.store(source, live, keep_assets)
        build = await builder.decorate(stored, snapshot, live, skip_if_plain=True)
        await attempt.prepare(await builder.record(operation, build, "publish", label))
    return await attempt.commit()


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
    builder = Builder(site, renders=RenderQueue(scratch), progress=progress)
    return await publish(builder, operation, request, Prebuilt(artifact), keep_assets, label)


async def _as_given(builder: Builder, site: Prebuilt) -> Source:
    artifact = site.files
    if isinstance(artifact, str):
        artifact = await Manifests(builder.site.namespace, "prebuilt").load(artifact)
    return Source("prebuilt", artifact, artifact.source_digest, site.title)


async def _rendered(builder: Builder, vault: Vault) -> Source:
    namespace = builder.site.namespace
    async with builder.render_turn():
        await builder.site.spend("publishes")
        if vault.digest:
            files = await stored_vault(namespace, vault.digest)
        else:
            files = await in_thread(lambda: [file_of(*each) for each in vault.inline.items()])
            files += [await uploaded_file(namespace, *each) for each in vault.uploads.items()]
        source = await render_vault(files, vault.options, builder.site.address.path, vault.origin)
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
    return source
