"""The one way to publish: a source becomes a stored artifact with a manifest, and is committed."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from gateway.publishing.artifact import Artifact, check_rules
from gateway.publishing.concurrency import off_loop
from gateway.publishing.manifests import Manifests
from gateway.publishing.namespace import Namespace
from gateway.publishing.operations import Built, Receipt, Site
from gateway.publishing.progress import Progress, silently
from gateway.publishing.upload import fetch, store_artifact
from gateway.site.address import artifact_prefix
from gateway.site.records import Operation, SiteRecord
from gateway.site.rules import RULE_FILES


class Source(NamedTuple):
    """A site's files, before they are stored."""

    kind: Literal["prebuilt", "rendered"]
    artifact: Artifact
    digest: str  # of what the files were made from
    title: str | None = None
    notes: int = 0
    skipped_assets: int = 0


async def publish(
    site: Site,
    operation: Operation,
    request: Any,
    make_source: Callable[[], Awaitable[Source]],
    progress: Progress = silently,
) -> Receipt:
    """`make_source` is called only if no earlier try has prepared a result."""
    namespace = site.namespace

    async def build(live: SiteRecord | None) -> Built:
        source = await make_source()
        artifact, manifests = source.artifact, Manifests(namespace, source.kind)
        previous = await reusable(live, manifests)
        await store_artifact(
            namespace.storage, namespace.key8, artifact, previous=previous, progress=progress
        )
        await _check_stored_rules(namespace, artifact)
        if not await manifests.has(artifact.digest):
            await manifests.save(artifact)
        totals = (len(artifact.files), artifact.size, source.notes, source.skipped_assets)
        return Built(artifact.digest, source.digest, *totals, source.title)

    return await site.publish(operation, request, build)


async def reusable(live: SiteRecord | None, manifests: Manifests) -> str | None:
    """The artifact that unchanged files may be copied from.

    A copy keeps its content type, and only within one kind does a path always have the same one:
    `a.html` is a page in a prebuilt site, and a download in a rendered one.
    """
    return live.digest if live and await manifests.has(live.digest) else None


async def _check_stored_rules(namespace: Namespace, artifact: Artifact) -> None:
    prefix, bodies = artifact_prefix(namespace.key8, artifact.digest), {}
    for path in (file.path for file in artifact.files if file.path in RULE_FILES):
        bodies[path] = await fetch(namespace, prefix + path, path)
    await off_loop(check_rules, bodies)
