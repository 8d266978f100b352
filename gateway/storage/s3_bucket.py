"""Requests to one bucket, through obstore. Each has a deadline, and fails with `S3Failure`.

A read is retried. A change is sent again only after a reply that says it did not apply: after a
lost reply, a second try would find the first one's object and report a false "condition failed".
"""

import asyncio
import os
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

import obstore
from obstore.exceptions import BaseError

from gateway.storage.errors import StoreError
from gateway.storage.s3_attributes import from_s3, to_s3
from gateway.storage.s3_failures import S3Failure, failure_of
from gateway.storage.s3_settings import allows_http, check_environment, parse_url
from gateway.storage.spool import MEMORY_BYTES, Spool
from gateway.storage.store import Attributes, Info, Stored
from signer import Condition
from signer.grants import IDENTITY, MAX_OBJECT_BYTES

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult, PutMode

T = TypeVar("T")

# obstore holds a conditional write's whole body in memory, so spooled bodies take turns.
MAX_SENDING_BYTES = MAX_OBJECT_BYTES + 8 * 2**20

_SLOWEST_BYTES_A_SECOND = 256 * 1024
_SHARING_THE_LINK = 16
_TRY_AGAIN = (409, 429)  # S3's answer in a race, and R2's to a key's second write in a second
_PAUSES = (0.05, 0.5, 1, 2)
_NO_LIMIT = timedelta(days=1)  # obstore's own limits would count the time that a visitor takes


class Bucket:
    def __init__(self, url: str, deadline: float) -> None:
        self.url = url.removesuffix("/")
        self._deadline = deadline
        self._reader = _client(url, retries=2, idle_connections=64)
        # MinIO closes a connection after a 412 without saying so. A change that took that
        # connection next would end as unknown.
        self._writer = _client(url, retries=0, idle_connections=0)

    async def get(self, key: str, span: range | None) -> Stored:
        options: GetOptions = {"range": (span.start, span.stop)} if span else {}
        async with self._request("read", key):
            reply = await self._reader.get_async(key, options=options)
            info = self._info(key, reply)
            if len(span or range(info.size)) > MEMORY_BYTES:
                return Stored(info, self._stream(key, reply))
            return Stored(info, bytes(await reply.bytes_async()))

    async def head(self, key: str) -> Info:
        async with self._request("read", key):
            return self._info(key, await self._reader.get_async(key, options={"head": True}))

    async def put(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None
    ) -> str | None:
        """The new identity, or None if the store said that the condition did not hold."""
        mode: PutMode = "overwrite"
        if condition:
            mode = {"e_tag": condition.identity} if condition.identity else "create"
        held, fields = bytes(body.held), to_s3(attributes)
        try:
            async with self._request("write", key, body.size):
                # Given the path, obstore would hold two copies of the file.
                content = await asyncio.to_thread(body.path.read_bytes) if body.path else held
                reply = await _until_admitted(
                    lambda: self._writer.put_async(
                        key, content, attributes=fields, mode=mode, use_multipart=False
                    )
                )
        except S3Failure as failure:
            # S3 answers a match on a missing key with 404.
            if condition and (
                failure.status == 412 or (condition.identity and failure.key_is_absent)
            ):
                return None
            raise
        return self._identity(key, reply["e_tag"])

    async def delete(self, key: str) -> None:
        async with self._request("delete", key):
            await _until_admitted(lambda: self._writer.delete_async(key))

    async def keys(self, prefix: str, limit: int, after: str) -> list[str]:
        """The keys past both `prefix` and `after`. obstore lists whole segments only."""
        parent, start = prefix.rpartition("/")[0], max(prefix, after)
        keys: list[str] = []
        async with self._request("list", prefix):
            async for page in self._reader.list(parent, offset=start, chunk_size=limit):
                # obstore drops a final slash from the offset, so a page can begin too early.
                for entry in (each for each in page if each["path"] > start):
                    if entry["size"] or not await self._marks_a_folder(entry["path"]):
                        keys.append(entry["path"])
                if len(keys) >= limit or (keys and not keys[-1].startswith(prefix)):
                    break
        return [key for key in keys[:limit] if key.startswith(prefix)]

    async def _marks_a_folder(self, key: str) -> bool:
        """A console's "create folder" stores an empty `name/`, which obstore lists as `name`."""
        try:
            await self.get(key, None)
        except S3Failure as failure:
            if failure.key_is_absent:
                return True
            raise
        return False

    async def _stream(self, key: str, reply: "GetResult") -> AsyncIterator[bytes]:
        chunks = reply.stream(MEMORY_BYTES)
        while True:
            async with self._request("read", key):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield bytes(chunk)

    @asynccontextmanager
    async def _request(self, verb: str, key: str, sent_bytes: int = 0) -> AsyncIterator[None]:
        attempt = f"cannot {verb} {self.url}/{key}"
        on_the_link = min(_SHARING_THE_LINK * sent_bytes, MAX_SENDING_BYTES)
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
        return Info(self._identity(key, meta["e_tag"]), meta["size"], from_s3(reply.attributes))

    def _identity(self, key: str, etag: str | None) -> str:
        if etag is None or not IDENTITY.fullmatch(etag):
            raise StoreError(f"{self.url}/{key} has no strong ETag: does a proxy rewrite it?")
        return etag


def _client(url: str, *, retries: int, idle_connections: int) -> obstore.store.S3Store:
    bucket, prefix = parse_url(url)
    check_environment(os.environ)
    try:
        return obstore.store.S3Store(
            bucket,
            prefix=prefix,
            disable_bulk_delete=True,
            client_options={
                "allow_http": allows_http(os.environ),  # obstore reads it only if given no options
                "pool_max_idle_per_host": str(idle_connections),
                "timeout": _NO_LIMIT,
            },
            retry_config={"max_retries": retries, "retry_timeout": _NO_LIMIT},
        )
    except BaseError as error:
        raise failure_of(error, f"the AWS_* settings for {url} are not valid") from None


async def _until_admitted(change: Callable[[], Awaitable[T]]) -> T:
    for pause in _PAUSES:
        try:
            return await change()
        except BaseError as error:
            if failure_of(error, "").status not in _TRY_AGAIN:
                raise
        await asyncio.sleep(pause * random.uniform(1, 1.5))
    return await change()
