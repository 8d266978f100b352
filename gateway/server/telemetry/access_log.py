"""One line of JSON for each request, written off the event loop."""

import json
import logging
import re
import select
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from io import FileIO

from gateway.server.tasks import on_daemon_thread, repeating
from gateway.server.telemetry.events import Observer, RequestEvent
from gateway.site.records import timestamp
from gateway.web import HEALTH_CHECKS, Network, Sender, client_address, forwarded_for

_FLUSH_SECONDS = 0.2
_MAX_WAITING_BYTES = 16 * 2**20
_ENTRY_BYTES = 400
_MAX_TEXT = 600
# These are not opened by name, which fails if they are sockets, as they are under systemd.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2, "-": 2}
# Credentials are found by shape, so that one sent to the wrong route is caught too. These are a
# signed link's last part, a token, and a signed URL's query that a client encoded into its path.
_CREDENTIAL = re.compile(
    r"(?<=\.)[\w-]{43}(?![\w-])|(?<=wc_pub_)\w+|(?<=sig=)\w+|(?<=sig%3[dD])\w+"
)
# A preview's label is a secret in a host and in a path, where a key may follow it.
_PREVIEW_LABEL = re.compile(
    r"^[0-9a-z]{32,40}(?=-[0-9a-f]{12}-)|(?<=/preview/.{8}/)([^/]+/)[0-9a-f]{32}[^/]*",
    re.IGNORECASE,
)

_Entry = tuple[float, str, RequestEvent]  # The time, the client and the request.

log = logging.getLogger(__name__)


@asynccontextmanager
async def access_log(destination: str, proxies: Sequence[Network]) -> AsyncIterator[Observer]:
    """Logs to a path, or to standard error for `-`. Health checks that pass are left out."""
    waiting: list[_Entry] = []
    waiting_bytes = dropped = 0

    def watch(served: RequestEvent, sender: Sender) -> None:
        nonlocal waiting_bytes, dropped
        if (
            served.face == "other"
            and served.status == 200
            and served.request.endswith(HEALTH_CHECKS)
        ):
            return
        waiting_bytes += _ENTRY_BYTES + len(served.request) + len(served.host)
        if waiting_bytes > _MAX_WAITING_BYTES:
            dropped += 1
            return
        peer, lines = sender
        client = peer[0] if peer else ""
        if proxies:
            client = client_address(client, forwarded_for(lines), proxies)
        waiting.append((time.time(), client[:_MAX_TEXT], served))

    async def flush() -> None:
        nonlocal waiting, waiting_bytes, dropped
        batch, waiting, waiting_bytes = waiting, [], 0
        if batch:
            await on_daemon_thread(lambda: _write(destination, batch))
        if dropped:
            log.error("the access log fell behind, and lost %d lines", dropped)
            dropped = 0

    _write(destination, [])  # A path that cannot be written must stop the start.
    async with repeating(flush, _FLUSH_SECONDS):
        yield watch


def _write(destination: str, batch: list[_Entry]) -> None:
    """Appends the batch. A file is opened anew each time, so that rotation needs no signal."""
    descriptor = _STANDARD_STREAMS.get(destination)
    with FileIO(descriptor or destination, "a", closefd=not descriptor) as file:
        lines = b""
        for entry in batch:
            line = _line(*entry)
            # Writes of up to this size do not interleave with another worker's, even in a pipe.
            if len(lines) + len(line) > select.PIPE_BUF:
                file.write(lines)
                lines = b""
            lines += line
        file.write(lines)


def _hidden(text: str) -> str:
    return _CREDENTIAL.sub("[hidden]", _PREVIEW_LABEL.sub(r"\1[hidden]", text))


def _line(moment: float, client: str, served: RequestEvent) -> bytes:
    method, _, path = served.request.decode("latin-1").partition(" ")
    entry = {
        "time": timestamp(moment),
        "client": client or None,
        "method": method or None,
        "host": _hidden(served.host.decode("latin-1").strip())[:253] or None,
        "path": _hidden(path)[:_MAX_TEXT] or None,
        "status": served.status,
        "bytes": served.size,
        "ms": round(1000 * (served.seconds or 0), 2),
        "replayed": served.seconds is None,
        "error": served.refusal,
    }
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"
