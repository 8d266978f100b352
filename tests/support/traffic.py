"""Traffic that is stored as workers store it, without any visits."""

import time

from gateway.server.telemetry.traffic import TrafficRecorder
from gateway.site.traffic import Hit

DAY = 86_400


def view(address, path=""):
    return Hit(address, path, 200, is_page_view=True)


async def record(store, hits, days_ago=0, size=10):
    """Stores the day's record of one more worker, in which each hit has `size` bytes."""
    recorder = TrafficRecorder(store, lambda: time.time() - days_ago * DAY)
    for hit in hits:
        recorder.recent.count(hit, 1, size)
    await recorder.write()
    return recorder
