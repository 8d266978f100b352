"""Flat artifacts, in which each file is an object of its own under `s/<key8>/<digest>/`.

The Worker serves nothing else, and other API servers write nothing else. Format 1 stored every
version so, with the list of its source's files under `manifest/`.
"""

import hashlib
from collections.abc import Sequence
from functools import partial

from gateway.concurrency import for_each, in_chunks, in_thread, retry_while_busy
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Records, invalid
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.keys import ARTIFACT_FILE, MANIFEST, VAULT_FILE, artifact_prefix
from gateway.site.records import V1, Count, Digest, Record
from signer import Code, Copy, Refusal, StorageClient
from signer.copies import MAX_COPIES
from signer.grants import MAX_OBJECT_BYTES

_SMALL_FILE_BYTES = 2**20
_MAX_PAGE_BYTES = 2 * 2**20


class _Entry(Record):
    path: str
    size: int
    sha256: Digest
    content_type: str


class _ManifestPage(Record):
    v: V1
    files: list[_Entry]


class _ManifestIndex(Record):
    v: V1
    pages: Count


def check_sizes(artifact: Artifact) -> None:
    for file in artifact.files:
        if file.size > MAX_OBJECT_BYTES:
            message = (
                f"{file.path!r} is over the {MAX_OBJECT_BYTES // 2**20} MiB that a Worker serves"
            )
            raise PublishError(Problem.SITE_TOO_LARGE, message)


async def store_artifact(
    storage: StorageClient, key8: str, artifact: Artifact, previous: str | None = None
) -> None:
    """Files that the `previous` artifact has, or that an earlier try stored, are not sent."""
    digest = artifact.digest
    check_sizes(artifact)

    async def send(file: ArtifactFile) -> None:
        created = await _create(storage, ARTIFACT_FILE(key8, digest, file.path), file)
        if not created and await _lacking(storage, key8, digest, [file], digest):
            raise PublishError(Problem.ARTIFACT_UPLOAD_FAILED, f"Storage lost {file.path!r}")

    with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, "The files could not all be stored"):
        files = await _lacking(storage, key8, digest, artifact.files, previous or digest)
        await for_each((file for file in files if file.size <= _SMALL_FILE_BYTES), send)
        await for_each((file for file in files if file.size > _SMALL_FILE_BYTES), send, at_once=2)


async def listed_files(namespace: Namespace, kind: str, digest: str) -> Artifact | None:
    """The files of a manifest of format 1, or None if there is no such manifest."""
    records, key = (
        Records(namespace.storage, _MAX_PAGE_BYTES),
        partial(MANIFEST, namespace.key8, kind, digest),
    )
    if (index := await records.read(key("index"), _ManifestIndex)) is None:
        return None
    files = []
    for number in range(index.pages):
        page = await records.read(key(number), _ManifestPage)
        for entry in page.files if page else ():
            if kind == "vault":
                stored_as = VAULT_FILE(namespace.key8, entry.sha256, entry.size)
            else:
                stored_as = ARTIFACT_FILE(namespace.key8, digest, entry.path)
            read = partial(fetch, namespace, stored_as, entry.path)
            files.append(ArtifactFile(**dict(entry), source=read))
    artifact = await in_thread(Artifact, files)
    if artifact.digest != digest:
        raise invalid(key("index"))
    return artifact


async def surveyed_files(namespace: Namespace, digest: str) -> Artifact:
    """Another server leaves no manifest, so its files are read."""
    prefix = artifact_prefix(namespace.key8, digest)

    async def measure(key: str) -> ArtifactFile:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{key} cannot be read"):
            if (stored := await namespace.storage.get(key)) is None:
                raise invalid(key)
        path, sha256 = key.removeprefix(prefix), await in_thread(hashlib.sha256, stored.body)
        read = partial(fetch, namespace, key, path)
        return ArtifactFile(path, len(stored.body), sha256.hexdigest(), stored.content_type, read)

    return Artifact(await for_each(await namespace.records.keys(prefix), measure, at_once=2))


async def body_of(file: ArtifactFile) -> bytes:
    body = await file.source() if callable(file.source) else file.source
    assert isinstance(body, bytes)
    return body


async def fetch(namespace: Namespace, key: str, path: str) -> bytes:
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{path!r} cannot be read"):
        stored = await namespace.storage.get(key)
    if stored is None:
        raise PublishError(Problem.UPLOAD_MISSING, f"{path!r} was not uploaded, or has expired")
    return stored.body


async def _lacking(
    storage: StorageClient, key8: str, digest: str, files: Sequence[ArtifactFile], previous: str
) -> list[ArtifactFile]:
    """Those of `files` that an artifact still lacks, once it has what `previous` can give."""
    target, source = artifact_prefix(key8, digest), artifact_prefix(key8, previous)
    absent: list[ArtifactFile] = []
    for start in range(0, len(files), MAX_COPIES):
        batch = files[start : start + MAX_COPIES]
        copies = [Copy(source + file.path, target + file.path, file.sha256) for file in batch]
        copy = partial(storage.copy, ARTIFACT_FILE.prefix(key8), copies)
        missing = set(await retry_while_busy(copy))
        absent += (file for file in batch if target + file.path in missing)
    return absent


async def _create(storage: StorageClient, key: str, file: ArtifactFile) -> bool:
    """False if a racing publisher created the key first."""
    body = await body_of(file)
    try:
        await retry_while_busy(
            lambda: storage.create_from_stream(
                key,
                in_chunks(body),
                size=file.size,
                sha256=file.sha256,
                content_type=file.content_type,
            )
        )
    except Refusal as refusal:
        if refusal.code is not Code.PRECONDITION_FAILED:
            raise
        return False
    return True
