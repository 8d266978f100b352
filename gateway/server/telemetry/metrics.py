"""One worker's counts, as plain numbers: a library's counter would cost a cached hit too much."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, cast

from gateway.errors import BackendError
from gateway.public.cache import CacheStats
from gateway.server.telemetry.events import RequestEvent
from gateway.storage.store import Store, Stored

BUCKETS = {
    "head_age_seconds": (1, 5, 10, 20, 30, 45, 60),
    "store_seconds": (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30),
}

Sample = tuple[str, ...]  # a name and its label values; last, for a histogram, a bucket or `sum`


class WorkerMetrics:
    def __init__(self) -> None:
        self.caches: Mapping[str, CacheStats] = {}
        self._counts: dict[Sample, float] = defaultdict(float)
        self._requests = defaultdict[tuple[str, int, int | None, str | None], int](int)
        self._bytes = defaultdict[str, int](int)

    def watch(self, served: RequestEvent, _sender: object) -> None:
        self._requests[served.face, served.status, served.age, served.refusal] += 1
        self._bytes[served.face] += served.size

    def timed(self, store: Store) -> Store:
        return cast(Store, _TimedStore(store, self._time))

    def samples(self) -> list[tuple[Sample, float]]:
        counts = self._counts
        for (face, status, age, refusal), requests in self._requests.items():
            counts["requests", face, str(status)] += requests
            if refusal:
                counts["refusals", refusal] += requests
            if age:
                self._observe(("head_age_seconds",), age, requests)
        self._requests.clear()
        for face, size in self._bytes.items():
            counts["sent_bytes", face] = size
        for name, cache in self.caches.items():
            counts["cache_hits", name] = cache.hits
            counts["cache_misses", name] = cache.misses
            counts["cache_bytes", name] = cache.size()
        return list(counts.items())

    async def _time(self, operation: str, call: Awaitable[object]) -> object:
        started, failed = time.monotonic(), True
        try:
            result = await call
            failed = False
            if isinstance(result, Stored) and not isinstance(result.content, bytes):
                return result._replace(content=self._counting_errors(result.content))
            return result
        finally:
            self._counts["store_errors", operation] += failed
            self._observe(("store_seconds", operation), time.monotonic() - started)

    async def _counting_errors(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in body:
                yield chunk
        except BackendError:
            self._counts["store_errors", "read"] += 1
            raise

    def _observe(self, series: Sample, value: float, times: int = 1) -> None:
        self._counts[*series, str(bisect_left(BUCKETS[series[0]], value))] += times
        self._counts[*series, "sum"] += value * times


class _TimedStore:
    def __init__(self, store: Store, timer: Callable[[str, Any], Awaitable[object]]) -> None:
        self.spool, self.peek = store.spool, store.peek
        self._store = store
        self._timer = timer

    def __getattr__(self, operation: str) -> Callable[..., Awaitable[object]]:
        method = getattr(self._store, operation)
        return lambda *arguments: self._timer(operation, method(*arguments))
