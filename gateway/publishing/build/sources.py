"""A site's files before any snippet or style is added, which is where every change starts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import SourceKind, Version
from gateway.publishing.files.flat import listed_files, surveyed_files
from gateway.publishing.files.packs import Packs
from gateway.render.errors import Issue
from gateway.site.artifact import Artifact, check_rules
from gateway.site.index import BLOCK_BYTES
from gateway.site.keys import ARTIFACT_FILE
from gateway.site.ledger import Provenance
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES

MAX_GLOBS = 16
MAX_GLOB_LENGTH = 200


class Source(NamedTuple):
    kind: SourceKind
    artifact: Artifact
    digest: str  # This is the digest of what the files were made from.
    title: str | None = None
    notes: int = 0
    skipped_assets: int | None = 0
    issues: Sequence[Issue] = ()  # These were found while rendering.
    vault: str | None = None  # This is the digest of the manifest that was rendered.
    provenance: Provenance = Provenance()


class StoredSource(NamedTuple):
    """A source whose every file is in a pack."""

    source: Source
    build: Artifact  # This is the source without the assets that it has kept.


async def files_of(site: Site, version: Version, role: Literal["source", "build"]) -> Artifact:
    """A packed version's files have extents, and a flat version's can be fetched."""
    namespace, record = site.namespace, version.record
    if version.index:
        files = await Packs(namespace.storage, site.address).files(version.index.tree(role))
        return await in_thread(Artifact, files)
    digest = record.source if role == "source" else record.build
    if record.kind == "foreign":
        return await surveyed_files(namespace, digest)
    if artifact := await listed_files(namespace, record.kind, digest):
        return artifact
    message = f"The list of the files of version {version.number} is lost: publish them again"
    raise PublishError(Problem.STORAGE_INVALID, message)


async def served_file(site: Site, version: Version, path: str) -> bytes | None:
    """One file of a version, or None if it has no such file."""
    storage = site.namespace.storage
    if version.index:
        packs = Packs(storage, site.address)
        files = await packs.files(version.index.tree("served"))
        file = next((file for file in files if file.path == path), None)
        return await packs.body(file.extents) if file else None
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"The live {path} cannot be read"):
        stored = await storage.get(ARTIFACT_FILE(site.address.key8, version.site.digest, path))
    return stored.body if stored else None


async def check_stored_rules(packs: Packs, artifact: Artifact) -> None:
    """No more of a file is read than it takes to see that it is too large."""
    enough = MAX_FILE_BYTES // BLOCK_BYTES + 1
    files = [file for file in artifact.files if file.path in RULE_FILES]
    bodies = await for_each((file.extents[:enough] for file in files), packs.body)
    await in_thread(
        check_rules, {file.path: body for file, body in zip(files, bodies, strict=True)}
    )
