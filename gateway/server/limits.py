"""How long, and how much, clients may make a worker wait and hold."""

import resource
from contextlib import suppress
from dataclasses import dataclass

from gateway.storage.store import MAX_DESCRIPTORS

MAX_HEAD_BYTES = 32 * 1024
MAX_HEADERS = 256
MAX_PIPELINED = 128
MAX_CONNECTIONS = 5000

# macOS refuses the first, even where its hard limit is unlimited.
_WANTED_DESCRIPTORS = (65_536, 10_240)


@dataclass(frozen=True)
class Limits:
    """Times are in seconds. They are checked once a `tick`, and so may be met up to one late."""

    head: float = 10  # A client has this long to send a whole request head.
    stall: float = 30  # It has this long to send, or to read, any more of a body.
    crowded_stall: float = 5  # This replaces `stall` for a download that others are waiting for.
    request: float = 60  # A request and its answer have this long, and more by `bytes_a_second`.
    bytes_a_second: int = 1024
    idle: float = 75  # above the 60 s that load balancers tend to wait between requests.
    drain: float = 20  # Requests have this long to finish, once the server is told to stop.
    tick: float = 1
    connections: int = MAX_CONNECTIONS
    memory: int = 64 * 2**20  # All connections together may hold this much, beside the caches.


def raise_descriptor_limit() -> int:
    """Returns how many connections then fit, if each has an upload's file open as well."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_DESCRIPTORS:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                soft = allowed
    return min(MAX_CONNECTIONS, max(soft - MAX_DESCRIPTORS, 16) // 2)
