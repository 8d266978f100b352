"""Making every object of an artifact durable."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from gateway.concurrency import Progress, for_each, retry_while_busy, silently
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.namespace import Namespace
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.keys import artifact_prefix
from gateway.site_folder import changed, read_chunks
from signer import Code, Copy, Refusal, StorageClient
from signer.copies import MAX_COPIES

_CHUNK_BYTES = 2**20


async def store_artifact(
    storage: StorageClient,
    key8: str,
    artifact: Artifact,
    *,
    reuse: Sequence[str] = (),
    progress: Progress = silently,
) -> None:
    """Files that an artifact in `reuse` has, or that an earlier try stored, are not sent."""
    digest = artifact.digest

    async def send(file: ArtifactFile) -> None:
        created = await _create(storage, artifact_prefix(key8, digest) + file.path, file)
        if not created and await lacking(storage, key8, digest, [file]):
            raise PublishError(Problem.ARTIFACT_UPLOAD_FAILED, f"Storage lost {file.path!r}")
        advance(file.size)

    with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, "The files could not all be stored"):
        files = artifact.files
        for previous in reuse or [digest]:
            files = await lacking(storage, key8, digest, files, previous)
        advance = progress("Uploading", sum(file.size for file in files))
        await for_each((file for file in files if not callable(file.source)), send)
        await for_each_in_memory([file for file in files if callable(file.source)], send)


async def for_each_in_memory(
    files: Sequence[ArtifactFile], action: Callable[[ArtifactFile], Awaitable[None]]
) -> None:
    """For an action that holds a file whole, so that few large ones are under way at once."""
    await for_each((file for file in files if file.size <= _CHUNK_BYTES), action)
    await for_each((file for file in files if file.size > _CHUNK_BYTES), action, at_once=2)


async def lacking(
    storage: StorageClient,
    key8: str,
    digest: str,
    files: Sequence[ArtifactFile],
    previous: str | None = None,
) -> list[ArtifactFile]:
    """Those of `files` that an artifact still lacks, once it has what `previous` can give."""
    target, source = artifact_prefix(key8, digest), artifact_prefix(key8, previous or digest)
    absent: list[ArtifactFile] = []
    for start in range(0, len(files), MAX_COPIES):
        batch = files[start : start + MAX_COPIES]
        copies = [Copy(source + file.path, target + file.path, file.sha256) for file in batch]
        missing = set(await retry_while_busy(partial(storage.copy, f"s/{key8}/", copies)))
        absent += (file for file in batch if target + file.path in missing)
    return absent


async def chunks_of(file: ArtifactFile) -> AsyncIterator[bytes]:
    if file.source is None:
        raise not_uploaded(file.path)
    if isinstance(file.source, Path):
        async for chunk in read_chunks(file):
            yield chunk
    else:
        body = await file.source() if callable(file.source) else file.source
        for start in range(0, len(body), _CHUNK_BYTES):
            yield body[start : start + _CHUNK_BYTES]


async def body_of(file: ArtifactFile) -> bytes:
    return b"".join([chunk async for chunk in chunks_of(file)])


async def fetch(
    namespace: Namespace, key: str, path: str, if_absent: PublishError | None = None
) -> bytes:
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{path!r} cannot be read"):
        stored = await namespace.storage.get(key)
    if stored is None:
        raise if_absent or not_uploaded(path)
    return stored.body


def not_uploaded(path: str) -> PublishError:
    return PublishError(Problem.UPLOAD_MISSING, f"{path!r} was not uploaded, or has expired")


async def _create(storage: StorageClient, key: str, file: ArtifactFile) -> bool:
    """False if a racing publisher created the key first."""
    try:
        await retry_while_busy(
            lambda: storage.create_from_stream(
                key,
                chunks_of(file),
                size=file.size,
                sha256=file.sha256,
                content_type=file.content_type,
            )
        )
    except Refusal as refusal:
        if refusal.code in (Code.DIGEST_MISMATCH, Code.TOO_LARGE):
            raise changed(file.path) from refusal
        if refusal.code is not Code.PRECONDITION_FAILED:
            raise
        return False
    return True
