"""A site's files before any snippet or style is added, which is where every change starts."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from gateway.concurrency import Progress, for_each, in_thread, silently
from gateway.errors import Problem, storage_failure_is
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import SourceKind, Version, if_of_kind
from gateway.publishing.files.manifests import Manifests
from gateway.publishing.files.objects import fetch, store_artifact
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import invalid
from gateway.render.quality import Issue
from gateway.site.artifact import Artifact, ArtifactFile, check_rules, checked_artifact
from gateway.site.globs import tree_matcher
from gateway.site.keys import artifact_prefix
from gateway.site.rules import RULE_FILES


class Source(NamedTuple):
    kind: SourceKind
    artifact: Artifact
    digest: str  # of what the files were made from
    title: str | None = None
    notes: int = 0
    skipped_assets: int | None = 0
    issues: Sequence[Issue] = ()  # found while rendering


class StoredSource(NamedTuple):
    """A source whose every file is stored."""

    source: Source
    digest: str  # where it is, which for another server's artifact may not be the digest we compute
    build: str  # the artifact without the assets that it has kept


async def store_source(
    site: Site,
    source: Source,
    live: Version | None,
    keep_assets: Sequence[str] = (),
    progress: Progress = silently,
) -> StoredSource:
    assert source.kind != "foreign"
    namespace = site.namespace
    manifests, before = Manifests(namespace, source.kind), if_of_kind(live, source.kind)

    async def store(artifact: Artifact, *reuse: str) -> None:
        reuse += (before.record.source,) if before else ()
        await store_artifact(
            namespace.storage, namespace.key8, artifact, reuse=reuse, progress=progress
        )
        if not await manifests.has(artifact.digest):
            await manifests.save(artifact)

    await store(build := source.artifact)
    await _check_stored_rules(namespace, build)
    if before and keep_assets:
        # The same build again, as a repeated CI job sends, still has tabs of the one before it.
        is_repeat = build.digest == before.record.build
        old = await manifests.load(before.record.source if is_repeat else before.record.build)
        source = source._replace(
            artifact=await in_thread(with_kept_assets, build, old, keep_assets)
        )
        if source.artifact.digest != build.digest:
            await site.spend("emitted_bytes", source.artifact.size)
            await store(source.artifact, build.digest)
    return StoredSource(source, source.artifact.digest, build.digest)


async def source_of(namespace: Namespace, version: Version) -> StoredSource:
    site, record = version.site, version.record
    if record.kind == "foreign":
        artifact = await _survey(namespace, record.source)
    else:
        artifact = await Manifests(namespace, record.kind).load(record.source)
    facts = (site.source_digest, site.title, site.notes, site.skipped_assets)
    return StoredSource(Source(record.kind, artifact, *facts), record.source, record.build)


async def _survey(namespace: Namespace, digest: str) -> Artifact:
    """Another server leaves no manifest, so its files are read."""
    prefix = artifact_prefix(namespace.key8, digest)

    async def measure(key: str) -> ArtifactFile:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{key} cannot be read"):
            if (stored := await namespace.storage.get(key)) is None:
                raise invalid(key)
        sha256 = (await in_thread(hashlib.sha256, stored.body)).hexdigest()
        return ArtifactFile(key.removeprefix(prefix), len(stored.body), sha256, stored.content_type)

    return Artifact(await for_each(await namespace.records.keys(prefix), measure, at_once=2))


async def _check_stored_rules(namespace: Namespace, artifact: Artifact) -> None:
    prefix, bodies = artifact_prefix(namespace.key8, artifact.digest), {}
    for path in (file.path for file in artifact.files if file.path in RULE_FILES):
        bodies[path] = await fetch(namespace, prefix + path, path)
    await in_thread(check_rules, bodies)


MAX_GLOBS = 16
MAX_GLOB_LENGTH = 200


def with_kept_assets(build: Artifact, before: Artifact, globs: Sequence[str]) -> Artifact:
    """`before` must hold nothing older than the last build, or it would be kept for ever."""
    matches = tree_matcher(globs)
    taken = {*RULE_FILES, *(file.path for file in build.files)}
    kept = (file for file in before.files if file.path not in taken and matches(file.path))
    return checked_artifact([*build.files, *kept])
