"""Requests to one bucket, through obstore. Each has a deadline, and fails with `S3Failure`.

1. A read is retried by obstore, and a change by `_change`. Once a try may have applied, a later
   refusal proves nothing, since it may have met that try's own object. It is never a 412.
2. Requests wait for one of a fixed number of connections, and the wait counts towards the deadline.
3. A body that waits for its reader takes none of those, so stalled visitors hold up nobody.
"""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from obstore.exceptions import BaseError
from obstore.store import S3Store as Client

from gateway.errors import BackendError, DiskFull
from gateway.storage.s3.clients import WriterPool, new_client
from gateway.storage.s3.wire import NoSuchKey, S3Failure, failure_of, from_s3, to_s3
from gateway.storage.spool import MEMORY_BYTES, Spool
from gateway.storage.store import Attributes, Entry, Info, Stored, clamp
from signer import Condition
from signer.grants import IDENTITY, MAX_OBJECT_BYTES

if TYPE_CHECKING:
    from obstore import BytesStream, GetOptions, GetResult, PutMode

T = TypeVar("T")

# Each of these takes a connection. Together they must fit in `store.MAX_DESCRIPTORS`.
MAX_READS = 32
MAX_WRITES = 16
MAX_PAUSED_DOWNLOADS = 16

_PAGE_KEYS = 1000  # A whole reply is checked for order, however few of its keys are wanted.
_MIB = 2**20
# obstore holds a conditional write's whole body in memory, so spooled bodies take turns.
_MAX_SENDING_BYTES = MAX_OBJECT_BYTES + 8 * _MIB
_SMALLEST_LOAN_MIB = 6  # Spooled bodies then leave a quarter of the connections to records.
_SLOWEST_BYTES_A_SECOND = 256 * 1024

# S3 answers 409 in a race, and R2 429 to a key's second write within a second.
_TURNED_AWAY = (409, 429)
_SERVER_ERRORS = (500, 502, 503, 504)
_PAUSES = (0.05, 0.5, 1, 2)


@dataclass(eq=False)
class _Download:
    key: str
    identity: str
    remaining: range


class Bucket:
    def __init__(self, url: str, deadline: float, *, checksums: bool = False) -> None:
        self.url = url.removesuffix("/")
        # Only a read tells, since R2 keeps no versions but gives each write a version id.
        self.has_shown_versions = False
        self._deadline = deadline
        self._reader = new_client(url, retries=2, idle_connections=MAX_READS)
        self._reads = asyncio.Semaphore(MAX_READS)
        self._chunk_reads = asyncio.Semaphore(MAX_READS // 2)  # The rest are kept for records.
        # The oldest is first. The keys are weak, so an abandoned download closes its connection.
        self._paused = WeakKeyDictionary[_Download, "BytesStream"]()
        self._writers = WriterPool(url, MAX_WRITES, checksums)
        self._sending = Allowance(_MAX_SENDING_BYTES // _MIB)

    async def get(self, key: str, span: range | None = None) -> Stored | None:
        options: GetOptions = {"range": (span.start, span.stop)} if span else {}
        with suppress(NoSuchKey):
            async with self._request("read", key), self._reads:
                reply = await self._reader.get_async(key, options=options)
                info = self._info(key, reply)
                download = _Download(key, info.identity, clamp(span, info.size))
                if len(download.remaining) <= MEMORY_BYTES:
                    return Stored(info, bytes(await reply.bytes_async()))
                self._pause(download, reply.stream(MEMORY_BYTES))
                return Stored(info, self._stream(download))
        return None

    async def head(self, key: str) -> Info:
        async with self._request("read", key), self._reads:
            return self._info(key, await self._reader.get_async(key, options={"head": True}))

    async def put(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None
    ) -> str | None:
        """Returns the new identity, or None if the store said that the condition did not hold."""
        mode: PutMode = "overwrite"
        if condition:
            mode = {"e_tag": condition.identity} if condition.identity else "create"
        fields = to_s3(attributes)
        async with AsyncExitStack() as loan:
            if body.path:
                mebibytes = max(math.ceil(body.size / _MIB), _SMALLEST_LOAN_MIB)
                async with self._request("write", key, _MAX_SENDING_BYTES):
                    await loan.enter_async_context(self._sending.borrow(mebibytes))
            async with self._request("write", key, body.size):
                content = await body.read()  # Given the path, obstore would hold two copies.
                reply = await self._change(
                    lambda writer: writer.put_async(
                        key, content, attributes=fields, mode=mode, use_multipart=False
                    ),
                    condition,
                )
        return self._identity(key, reply["e_tag"]) if reply else None

    async def delete(self, key: str) -> None:
        with suppress(NoSuchKey):
            async with self._request("delete", key):
                await self._change(lambda writer: writer.delete_async(key))

    async def entries(self, prefix: str, limit: int, after: str) -> list[Entry]:
        """Lists the objects past both `prefix` and `after`. obstore lists whole segments only."""
        parent, start, last = prefix.rpartition("/")[0], max(prefix, after), ""
        found: list[Entry] = []
        async with self._request("list", prefix):
            pages = self._reader.list(parent, offset=start, chunk_size=_PAGE_KEYS)
            while len(found) < limit and (not found or found[-1].key.startswith(prefix)):
                async with self._reads:
                    page = await anext(pages, None)
                if page is None:
                    break
                for each in page:
                    key, size = each["path"], each["size"]
                    # A console's "create folder" stores an empty `name/`. obstore lists that as
                    # `name`, which it does not sort by, and under which nothing can be read.
                    if (key if size else f"{key}/") <= last:
                        raise BackendError(f"{self.url} lists keys out of order: use another store")
                    last = max(last, key)
                    # obstore drops a final slash from the offset, so a page can begin too early.
                    is_wanted = key > start and len(found) < limit
                    if is_wanted and (size or await self.get(key)):
                        found.append(Entry(key, size, each["last_modified"].timestamp()))
        return [entry for entry in found if entry.key.startswith(prefix)]

    async def _stream(self, download: _Download) -> AsyncIterator[bytes]:
        while download.remaining:
            async with self._request("read", download.key), self._chunk_reads, self._reads:
                chunk = await self._next_chunk(download)
            yield chunk

    async def _next_chunk(self, download: _Download) -> bytes:
        """Reads on. A download that lost its connection asks for the rest of the same object."""
        wanted, chunks = download.remaining, self._paused.pop(download, None)
        if chunks is None:
            if len(self._paused) >= MAX_PAUSED_DOWNLOADS:
                wanted = wanted[:MEMORY_BYTES]  # Otherwise downloads would keep closing each other.
            options: GetOptions = {
                "range": (wanted.start, wanted.stop),
                "if_match": download.identity,
            }
            reply = await self._reader.get_async(download.key, options=options)
            chunks = reply.stream(MEMORY_BYTES)
        chunk = bytes(await anext(chunks, b""))
        if not chunk:
            raise S3Failure(f"cannot read {self.url}/{download.key}: the body ended early")
        download.remaining = download.remaining[len(chunk) :]
        if len(chunk) < len(wanted):
            self._pause(download, chunks)
        return chunk

    def _pause(self, download: _Download, chunks: "BytesStream") -> None:
        """Keeps a download's connection, in place of the one that has waited longest."""
        if len(self._paused) >= MAX_PAUSED_DOWNLOADS:
            del self._paused[next(iter(self._paused))]
        self._paused[download] = chunks

    async def _change(
        self, send: Callable[[Client], Awaitable[T]], condition: Condition | None = None
    ) -> T | None:
        """Returns the reply, or None if the condition did not hold and no try can have applied."""
        pauses, in_doubt = iter(_PAUSES), False
        while True:
            try:
                async with self._writers.borrow() as writer:
                    return await send(writer)
            except (BaseError, FileNotFoundError) as error:
                failure = failure_of(error, "")
                if condition and not in_doubt and _refuses(failure, condition):
                    return None
                if failure.status == 507 and not in_doubt:
                    raise DiskFull(f"the disk of {self.url} is full") from None
                # A pooled connection can close just as it is used. A write with no reply may still
                # be on its way, so it is repeated only if its condition stops it applying twice.
                reconnect = failure.status is None and condition and not in_doubt
                if reconnect or failure.status in _SERVER_ERRORS:
                    in_doubt = True
                elif failure.status not in _TURNED_AWAY:
                    raise
                if (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause * random.uniform(1, 1.5))

    @asynccontextmanager
    async def _request(self, verb: str, key: str, sent_bytes: int = 0) -> AsyncIterator[None]:
        attempt = f"cannot {verb} {self.url}/{key}"
        on_the_link = min(MAX_WRITES * sent_bytes, _MAX_SENDING_BYTES)
        seconds = self._deadline + on_the_link / _SLOWEST_BYTES_A_SECOND
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise S3Failure(f"{attempt}: no answer in {seconds:.0f} s") from None
        except (BaseError, OSError, ValueError) as error:
            raise failure_of(error, attempt) from None

    def _info(self, key: str, reply: "GetResult") -> Info:
        meta = reply.meta
        self.has_shown_versions |= meta["version"] not in (None, "null")
        return Info(self._identity(key, meta["e_tag"]), meta["size"], from_s3(reply.attributes))

    def _identity(self, key: str, etag: str | None) -> str:
        if etag is None or not IDENTITY.fullmatch(etag):
            raise BackendError(f"{self.url}/{key} has no strong ETag: does a proxy rewrite it?")
        return etag


def _refuses(failure: S3Failure, condition: Condition) -> bool:
    """Returns whether the condition failed. S3 answers a match on a missing key with 404."""
    return failure.status == 412 or (bool(condition.identity) and isinstance(failure, NoSuchKey))


class Allowance:
    """Units that are lent out in the order asked, so that small loans cannot starve a large one."""

    def __init__(self, units: int) -> None:
        self._units = asyncio.Semaphore(units)
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def borrow(self, units: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as loan:
            if units:
                async with self._turn:
                    for _ in range(units):
                        await loan.enter_async_context(self._units)
            yield
