"""A site's files before any snippet or style is added, which is where every change starts."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from gateway.fan_out import for_each
from gateway.publishing.artifact import Artifact, ArtifactFile, check_rules
from gateway.publishing.concurrency import off_loop
from gateway.publishing.errors import Problem, storage_failure_is
from gateway.publishing.kept_assets import with_kept_assets
from gateway.publishing.manifests import Manifests
from gateway.publishing.namespace import Namespace
from gateway.publishing.progress import Progress, silently
from gateway.publishing.quotas import Quota
from gateway.publishing.records import invalid
from gateway.publishing.upload import fetch, store_artifact
from gateway.publishing.versions import SourceKind, Version
from gateway.render.quality import Issue
from gateway.site.address import artifact_prefix
from gateway.site.rules import RULE_FILES


class Source(NamedTuple):
    kind: SourceKind
    artifact: Artifact
    digest: str  # of what the files were made from
    title: str | None = None
    notes: int = 0
    skipped_assets: int | None = 0
    issues: Sequence[Issue] = ()  # found while rendering


class Base(NamedTuple):
    """A source whose every file is stored."""

    source: Source
    digest: str  # where it is, which for another server's artifact may not be the digest we compute
    build: str  # the artifact without the assets that it has kept


def alike(live: Version | None, kind: SourceKind) -> Version | None:
    """`live`, if a site of this kind may copy files from it.

    A copy keeps its content type, and only within one kind does a path always have the same one:
    `a.html` is a page in a prebuilt site, and a download in a rendered one.
    """
    return live if live and live.makeup.kind == kind else None


async def store_source(
    namespace: Namespace,
    source: Source,
    live: Version | None,
    keep_assets: Sequence[str] = (),
    progress: Progress = silently,
    quota: Quota | None = None,
) -> Base:
    assert source.kind != "foreign"
    manifests, before = Manifests(namespace, source.kind), alike(live, source.kind)

    async def store(artifact: Artifact, *reuse: str) -> None:
        reuse += (before.makeup.source,) if before else ()
        await store_artifact(
            namespace.storage, namespace.key8, artifact, reuse=reuse, progress=progress
        )
        if not await manifests.has(artifact.digest):
            await manifests.save(artifact)

    await store(build := source.artifact)
    await _check_stored_rules(namespace, build)
    if before and keep_assets:
        # The same build again, as a repeated CI job sends, still has tabs of the one before it.
        is_repeat = build.digest == before.makeup.build
        old = await manifests.load(before.makeup.source if is_repeat else before.makeup.build)
        source = source._replace(artifact=await off_loop(with_kept_assets, build, old, keep_assets))
        if source.artifact.digest != build.digest:
            if quota:
                await quota.spend("emitted_bytes", source.artifact.size)
            await store(source.artifact, build.digest)
    return Base(source, source.artifact.digest, build.digest)


async def base_of(namespace: Namespace, version: Version) -> Base:
    site, makeup = version.site, version.makeup
    if makeup.kind == "foreign":
        artifact = await _survey(namespace, makeup.source)
    else:
        artifact = await Manifests(namespace, makeup.kind).load(makeup.source)
    facts = (site.source_digest, site.title, site.notes, site.skipped_assets)
    return Base(Source(makeup.kind, artifact, *facts), makeup.source, makeup.build)


async def _survey(namespace: Namespace, digest: str) -> Artifact:
    """Another server leaves no manifest, so its files are read."""
    prefix = artifact_prefix(namespace.key8, digest)

    async def measure(key: str) -> ArtifactFile:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{key} cannot be read"):
            if (stored := await namespace.storage.get(key)) is None:
                raise invalid(key)
        sha256 = (await off_loop(hashlib.sha256, stored.body)).hexdigest()
        return ArtifactFile(key.removeprefix(prefix), len(stored.body), sha256, stored.content_type)

    return Artifact(await for_each(await namespace.records.keys(prefix), measure, at_once=2))


async def _check_stored_rules(namespace: Namespace, artifact: Artifact) -> None:
    prefix, bodies = artifact_prefix(namespace.key8, artifact.digest), {}
    for path in (file.path for file in artifact.files if file.path in RULE_FILES):
        bodies[path] = await fetch(namespace, prefix + path, path)
    await off_loop(check_rules, bodies)
