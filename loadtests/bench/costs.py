"""The store requests that visits cause, as a worker's own metrics count them."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from loadtests.bench.content import FILES, publish
from loadtests.bench.servers import sitegate
from tests.support.minio import free_port

_SECONDS = 60
# The ticks, of a tenth of a second, between a site's visits.
_PAUSES = {"An idle site": None, "One visit": 10 * _SECONDS, "A busy site": 1}


def in_a_minute(scratch: Path) -> Iterator[tuple[str, Counter[str]]]:
    """Yields the calls of each site's gateway in the second minute, when its page is cached."""
    with ExitStack() as running:
        http, ports, pages = running.enter_context(httpx.Client()), {}, {}
        for name in _PAUSES:
            ports[name] = port = free_port()
            gateway = running.enter_context(sitegate(scratch / str(port), "--metrics-port", port))
            pages[name] = gateway.url + publish(gateway, FILES) + "page.html"
        counts = []
        for _ in range(2):
            start = time.monotonic()
            for tick in range(10 * _SECONDS):
                for name, pause in _PAUSES.items():
                    if pause and tick % pause == 0:
                        http.get(pages[name]).raise_for_status()
                time.sleep(max(0, start + (tick + 1) / 10 - time.monotonic()))
            time.sleep(0.5)  # By now, the head of a site with one visit has lapsed.
            counts.append({name: _calls(http, port) for name, port in ports.items()})
        for name in _PAUSES:
            yield name, counts[1][name] - counts[0][name]


def _calls(http: httpx.Client, port: int) -> Counter[str]:
    families = text_string_to_metric_families(http.get(f"http://127.0.0.1:{port}/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    counts = (each for each in samples if each.name == "sitegate_store_seconds_count")
    return Counter({each.labels["operation"]: int(each.value) for each in counts})
