"""Making every object of an artifact durable."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from gateway.publishing.artifact import Artifact, ArtifactFile
from gateway.publishing.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.folder import changed, unreadable
from gateway.publishing.progress import Progress, silently
from gateway.site.address import artifact_prefix
from signer import Code, Copy, Refusal, StorageClient

T = TypeVar("T")

_AT_ONCE = 16
_CHUNK_BYTES = 2**20


async def store_artifact(
    storage: StorageClient,
    key8: str,
    artifact: Artifact,
    *,
    previous: str | None = None,
    progress: Progress = silently,
) -> None:
    """Files that the artifact `previous` has, or that an earlier try stored, are not sent."""
    prefix = artifact_prefix(key8, artifact.digest)
    source = artifact_prefix(key8, previous or artifact.digest)

    async def lacking(files: list[ArtifactFile]) -> list[ArtifactFile]:
        copies = [Copy(source + file.path, prefix + file.path, file.sha256) for file in files]
        missing = set(await storage.copy(f"s/{key8}/", copies))
        return [file for file in files if prefix + file.path in missing]

    async def send(file: ArtifactFile) -> None:
        if not await _create(storage, prefix + file.path, file) and await lacking([file]):
            raise PublishError(Problem.ARTIFACT_UPLOAD_FAILED, f"Storage lost {file.path!r}")
        advance(file.size)

    with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, "The files could not all be stored"):
        files = await lacking(artifact.files)
        advance = progress("Uploading", sum(file.size for file in files))
        await for_each(files, send)


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    """Act on several items at once. The first failure stops the rest, and is raised."""
    remaining = iter(items)

    async def drain() -> None:
        for item in remaining:
            await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(drain())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def chunks_of(file: ArtifactFile) -> AsyncIterator[bytes]:
    if isinstance(file.source, bytes):
        yield file.source
        return
    for start in range(0, file.size, _CHUNK_BYTES):
        try:
            yield await asyncio.to_thread(_read_chunk, file.source, start)
        except OSError as error:
            raise unreadable(file.path, error) from error


async def _create(storage: StorageClient, key: str, file: ArtifactFile) -> bool:
    """False if a racing publisher created the key first."""
    try:
        await storage.create_from_stream(
            key, chunks_of(file), size=file.size, sha256=file.sha256, content_type=file.content_type
        )
    except Refusal as refusal:
        if refusal.code in (Code.DIGEST_MISMATCH, Code.TOO_LARGE):
            raise changed(file.path) from refusal
        if refusal.code is not Code.PRECONDITION_FAILED:
            raise
        return False
    return True


def _read_chunk(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(_CHUNK_BYTES)
