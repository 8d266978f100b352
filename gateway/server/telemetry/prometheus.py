"""Prometheus metrics, summed over the workers.

Each worker writes its tallies to a file of its own once a second. A dead worker's counts stay in
the sum, so that counters never fall; the sizes of its caches do not.
"""

import asyncio
import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gateway.server.tasks import repeating
from gateway.server.telemetry.metrics import BUCKETS, Sample, WorkerMetrics
from gateway.storage.disk import room_on

_SHARE_SECONDS = 1
_DEAD_SECONDS = 10

_COUNTERS = {
    "requests": ("Requests answered.", ["face", "status"]),
    "sent_bytes": ("Bytes of response bodies.", ["face"]),
    "refusals": ("Error replies, by their code.", ["code"]),
    "cache_hits": ("Look-ups that a cache answered.", ["cache"]),
    "cache_misses": ("Look-ups that a cache passed on.", ["cache"]),
    "store_errors": ("Store calls that failed or ran out of time.", ["operation"]),
}
_GAUGES = {"cache_bytes": ("Bytes of the cache budget in use.", ["cache"])}
_HISTOGRAMS = {
    "head_age_seconds": ("For each visit, the time since its head was confirmed.", []),
    "store_seconds": ("How long store calls took.", ["operation"]),
}


def sharing(tallies: WorkerMetrics, folder: Path) -> AbstractAsyncContextManager[None]:
    file = folder / f"{os.getpid()}-{time.time_ns()}.json"

    def write(text: str) -> None:
        (draft := file.with_suffix(".new")).write_text(text)
        draft.replace(file)

    return repeating(
        lambda: asyncio.to_thread(write, json.dumps(tallies.samples())), _SHARE_SECONDS
    )


@asynccontextmanager
async def exporting(host: str, port: int, folder: Path) -> AsyncIterator[None]:
    """Serves the sum of the files in `folder`, which starts empty."""
    registry = CollectorRegistry()
    registry.register(_Sum(folder))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(f"cannot serve metrics on {host} port {port}: {error.strerror}") from error
    try:
        shutil.rmtree(folder, ignore_errors=True)
        await asyncio.to_thread(folder.mkdir)
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()


class _Sum(Collector):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def collect(self) -> Iterator[Metric]:
        # Measured here, since on a full disk the workers cannot write their files.
        yield GaugeMetricFamily(
            "sitegate_disk_room_bytes", "Bytes left for publications.", room_on(self._folder)
        )
        sums = self._read()
        for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (description, labels) in table.items():
                family = kind(f"sitegate_{name}", description, labels=labels)
                for values, total in sums[name].items():
                    family.add_metric(values, total)
                yield family
        for name, (description, labels) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"sitegate_{name}", description, labels=labels)
            bounds, totals = [*map(str, BUCKETS[name]), "+Inf"], sums[name]
            for values in {sample[:-1] for sample in totals}:
                counts = accumulate(totals[*values, str(index)] for index in range(len(bounds)))
                buckets = list(zip(bounds, counts, strict=True))
                histogram.add_metric(values, buckets, totals[*values, "sum"])
            yield histogram

    def _read(self) -> dict[str, dict[Sample, float]]:
        sums: dict[str, dict[Sample, float]] = defaultdict(lambda: defaultdict(float))
        for file in self._folder.glob("*.json"):
            alive = time.time() - file.stat().st_mtime < _DEAD_SECONDS
            for (name, *values), count in json.loads(file.read_bytes()):
                if alive or name not in _GAUGES:
                    sums[name][tuple(values)] += count
        return sums
