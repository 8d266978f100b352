"""The storage client for code that has no event loop.

It runs the asynchronous client's own coroutines over a transport that blocks where the other would
await. They never suspend, so they need no loop, and work in any thread, or inside another's loop.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from signer.client import StorageClient, Written, pool_options
from signer.signing import Signer

P = ParamSpec("P")
T = TypeVar("T")


def run_blocking(work: Awaitable[T]) -> T:
    """Returns the result of a coroutine that never suspends."""
    try:
        next(work.__await__())
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("a coroutine waited for an event loop, and there is none")


def _blocking(
    method: Callable[Concatenate[StorageClient, P], Awaitable[T]],
) -> Callable[Concatenate["SyncStorageClient", P], T]:
    @wraps(method)
    def call(self: "SyncStorageClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._client, *args, **kwargs))

    return call


class SyncStorageClient:
    """A blocking client with the methods, the outcomes and the errors of `StorageClient`."""

    def __init__(
        self,
        url: str,
        signer: Signer,
        *,
        transport: httpx.BaseTransport | None = None,
        timeout: float = 60,
        max_connections: int = 32,
    ) -> None:
        self._transport = transport or httpx.HTTPTransport(**pool_options(url, max_connections))
        blocking = _BlockingTransport(self._transport)
        self._client = StorageClient(url, signer, transport=blocking, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    get = _blocking(StorageClient.get)
    get_range = _blocking(StorageClient.get_range)
    put = _blocking(StorageClient.put)
    delete = _blocking(StorageClient.delete)
    copy = _blocking(StorageClient.copy)
    collect = _blocking(StorageClient.collect)

    def create_from_stream(self, key: str, chunks: Iterable[bytes], **terms: Any) -> Written:
        return run_blocking(self._client.create_from_stream(key, _as_async(chunks), **terms))

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        return _as_blocking(self._client.keys(prefix, after))

    def sizes(self, prefix: str, after: str = "") -> Iterator[tuple[str, int]]:
        return _as_blocking(self._client.sizes(prefix, after))


class _BlockingTransport(httpx.AsyncBaseTransport):
    def __init__(self, transport: httpx.BaseTransport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not isinstance(request.stream, httpx.SyncByteStream):
            request.stream = _Stream(_as_blocking(request.stream))
        reply = self._transport.handle_request(request)
        assert isinstance(reply.stream, httpx.SyncByteStream)
        body = _Stream(reply.stream, reply.close)
        return httpx.Response(reply.status_code, headers=reply.headers, stream=body)


@dataclass
class _Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Blocking chunks, for either kind of reader."""

    chunks: Iterable[bytes]
    release: Callable[[], None] = lambda: None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.chunks)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _as_async(self.chunks)

    async def aclose(self) -> None:
        self.release()


async def _as_async(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item


def _as_blocking(items: AsyncIterable[T]) -> Iterator[T]:
    iterator = aiter(items)
    with suppress(StopAsyncIteration):
        while True:
            yield run_blocking(anext(iterator))
