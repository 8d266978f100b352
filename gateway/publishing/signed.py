"""Records read and written through the signed proxy, as any API server does."""

import asyncio
import hashlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TypeVar

from gateway.concurrency import in_thread, with_retries
from gateway.errors import BackendError, InvalidRecord, Problem, PublishError
from gateway.site.collection import Order, Report
from gateway.site.records import Record
from gateway.versions.records import Check, Records, no_check
from signer import (
    Code,
    Condition,
    OutcomeUnknown,
    Refusal,
    StorageClient,
    StorageError,
    StoredObject,
)
from signer.grants import MAX_OBJECT_BYTES

T = TypeVar("T")

# These refusals of the proxy mean the same to the API's caller, whichever write met them.
_PROBLEMS = {
    Code.ARTIFACT_COLLECTED: (
        Problem.UPLOAD_MISSING,
        "The files have been collected: publish them with a new operation",
    ),
    Code.DISK_FULL: (
        Problem.DISK_FULL,
        "The gateway's disk is full: make room on it, or set a retention and run gc",
    ),
    Code.BUSY: (Problem.BUSY, "Too many uploads are under way"),
}


class SignedRecords(Records):
    def __init__(self, storage: StorageClient) -> None:
        self._storage = storage
        self._measuring = asyncio.Semaphore(2)  # The client holds a whole object in memory.

    async def get(self, key: str, max_bytes: int) -> StoredObject | None:
        with _failing_as("Storage cannot be read"):
            try:
                return await self._storage.get(key, max_bytes=max_bytes)
            except Refusal as refusal:
                if refusal.code is Code.TOO_LARGE:
                    raise InvalidRecord(key, f"it has over {max_bytes:,} bytes") from None
                raise

    async def get_range(self, key: str, start: int, stop: int) -> bytes | None:
        with _failing_as("Storage cannot be read"):
            try:
                return await self._storage.get_range(key, start, stop)
            except Refusal as refusal:
                if refusal.code is Code.RANGE_NOT_SATISFIABLE:
                    return b""
                raise

    async def _measure(self, key: str) -> tuple[int, str, str] | None:
        async with self._measuring:
            if (stored := await self.get(key, MAX_OBJECT_BYTES)) is None:
                return None
            sha256 = (await in_thread(hashlib.sha256, stored.body)).hexdigest()
            return len(stored.body), sha256, stored.content_type

    async def keys(self, prefix: str, limit: int | None = None, after: str = "") -> list[str]:
        found: list[str] = []
        with _failing_as("Storage cannot be listed"):
            async with aclosing(self._storage.keys(prefix, after, limit)) as keys:
                while len(found) != limit and (key := await anext(keys, None)):
                    found.append(key)
        return found

    async def sizes(self, prefix: str, after: str = "", before: str = "") -> dict[str, int]:
        """Lists the keys that start with `prefix` and lie between any bounds, with their sizes."""
        found = {}
        with _failing_as("Storage cannot be listed"):
            async with aclosing(self._storage.sizes(prefix, after)) as listing:
                async for key, size in listing:
                    if before and key >= before:
                        break
                    found[key] = size
        return found

    async def swap(
        self, key: str, record: Record, condition: Condition | None, check: Check = no_check
    ) -> Condition | None:
        async def put() -> Condition:
            await check()
            body, media = record.encode(), "application/json"
            written = await self._storage.put(key, body, condition=condition, content_type=media)
            return Condition(written.identity)

        with _failing_as(f"{key} cannot be written"):
            try:
                return await _when_not_busy(put)
            except (Refusal, OutcomeUnknown) as error:
                if isinstance(error, Refusal) and error.code is not Code.PRECONDITION_FAILED:
                    raise
        return None

    async def upload(
        self, key: str, body: AsyncIterable[bytes], size: int, content_type: str, sha256: str = ""
    ) -> bool:
        with _failing_as("The files could not be stored", Problem.ARTIFACT_UPLOAD_FAILED):
            try:
                await self._storage.create_from_stream(
                    key, body, size=size, sha256=sha256, content_type=content_type
                )
            except Refusal as refusal:
                if refusal.code is Code.PRECONDITION_FAILED:
                    return False
                raise
        return True

    async def collect(self, key8: str, order: Order) -> Report:
        """Has the gateway remove files, which no signature may do directly."""
        with _failing_as("It may be unfinished: ask again"):
            reply = await _when_not_busy(lambda: self._storage.collect(key8, order.encode()))
        return Report.model_validate_json(reply)


async def _when_not_busy(request: Callable[[], Awaitable[T]]) -> T:
    """Waits out a proxy that is busy with other large bodies, and so has written nothing."""
    return await with_retries(
        request, lambda error: isinstance(error, Refusal) and error.code is Code.BUSY
    )


@contextmanager
def _failing_as(consequence: str, problem: Problem = BackendError.problem) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if isinstance(error, Refusal) and error.code in _PROBLEMS:
            raise PublishError(*_PROBLEMS[error.code]) from error
        failure = BackendError(f"{consequence} ({error})")
        failure.problem = problem
        raise failure from error
