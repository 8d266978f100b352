"""One line of JSON for each request, written off the event loop."""

import asyncio
import json
import logging
import re
import select
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import FileIO

from gateway.server.tasks import repeating
from gateway.server.watching import Served, Watch
from gateway.site.records import timestamp

_FLUSH_SECONDS = 0.2
_MAX_WAITING = 50_000
_MAX_TEXT = 600
# By shape and not by route, so that a credential sent to the wrong place is caught too: a signed
# link's last part, a token, and a signed URL's query that a client encoded into its path.
_CREDENTIAL = re.compile(
    r"(?<=\.)[\w-]{43}(?![\w-])|(?<=wc_pub_)\w+|(?<=sig=)\w+|(?<=sig%3[dD])\w+"
)

log = logging.getLogger(__name__)


@asynccontextmanager
async def access_log(destination: str) -> AsyncIterator[Watch]:
    """`destination` is a path, or `-` for standard error."""
    waiting: list[tuple[float, Served]] = []
    dropped = 0

    def watch(served: Served) -> None:
        nonlocal dropped
        if len(waiting) < _MAX_WAITING:
            waiting.append((time.time(), served))
        else:
            dropped += 1

    async def flush() -> None:
        nonlocal waiting, dropped
        batch, waiting = waiting, []
        if batch:
            await asyncio.to_thread(_write, destination, batch)
        if dropped:
            log.error("the access log fell behind, and lost %d lines", dropped)
            dropped = 0

    _write(destination, [])  # so that a path that cannot be written stops the start
    async with repeating(flush, _FLUSH_SECONDS):
        yield watch


def _write(destination: str, batch: list[tuple[float, Served]]) -> None:
    """Opened anew each time, so that rotation needs no signal."""
    to_stderr = destination == "-"
    with FileIO(sys.stderr.fileno() if to_stderr else destination, "a", not to_stderr) as file:
        lines = b""
        for moment, served in batch:
            line = _line(moment, served)
            # Writes of up to this size do not interleave with another worker's, even in a pipe.
            if len(lines) + len(line) > select.PIPE_BUF:
                file.write(lines)
                lines = b""
            lines += line
        file.write(lines)


def _line(moment: float, served: Served) -> bytes:
    method, _, path = served.request.decode("latin-1").partition(" ")
    entry = {
        "time": timestamp(moment),
        "client": served.client and served.client[0],
        "method": method or None,
        "host": served.host.decode("latin-1").strip()[:253] or None,
        "path": _CREDENTIAL.sub("[hidden]", path)[:_MAX_TEXT] or None,
        "status": served.status,
        "bytes": served.size,
        "ms": round(1000 * (served.seconds or 0), 2),
        "replayed": served.seconds is None,
        "error": served.refusal,
    }
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"
