"""uvicorn's HTTP/1.1 connection, with limits around it.

Only this module and `fast_path` touch uvicorn's undocumented members. They are the reason why its
version is bounded.
"""

import array
import fcntl
import re
import termios
import weakref
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from http import HTTPStatus
from typing import Any

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway.server.connection_pool import ConnectionPool, Waiting
from gateway.server.limits import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED
from gateway.server.telemetry.events import Observer, RequestEvent
from gateway.web import CACHE_ENTRY, ROOM_EXTENSION, SMALL_BODY_BYTES, Headers

# What Python spends on these beside their bytes, as measured.
_HEADER_BYTES = 160
_REQUEST_BYTES = 4 * 1024
_TASK_BYTES = 12 * 1024
_LARGEST_REQUEST_BYTES = 2 * MAX_HEAD_BYTES + MAX_HEADERS * _HEADER_BYTES + _REQUEST_BYTES
# Beyond this, a request's body is on disk or in an allowance of the app's.
_BUFFERED_BODY_BYTES = 320 * 1024
TRACKED_BODY_BYTES = 16 * 1024
_ABSOLUTE_TARGET = re.compile(rb"[a-zA-Z]+://([^/?#]*)/?(.*)")
_CLOSING = [(b"content-length", b"0"), (b"connection", b"close")]
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}


def head_of(status: int, headers: Headers) -> bytes:
    """Returns the status line and the headers, as uvicorn would write them."""
    return (_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status) + lines_of(headers)


def lines_of(headers: Headers) -> bytes:
    return b"\r\n".join(map(b": ".join, headers)) + b"\r\n\r\n"


class _Part(Enum):
    HEAD = auto()
    BODY = auto()


class Connection(HttpToolsProtocol):
    def __init__(self, pool: ConnectionPool, watch: Observer | None, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.pool = pool
        self.watch = watch

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.receiving: _Part | None = None
        self.running: RequestResponseCycle | None = None
        self.allowed = MAX_HEAD_BYTES  # Bytes left until a head must end or a body go on.
        self.given_up = False  # Nothing more is parsed once this is set.
        self.used = False  # Until it is, the time for a head runs from the connection's start.
        self.progress_at = self.loop.time()
        self.unsent = 0  # Bytes unsent at the last check.
        self.unsent_bodies: list[tuple[int, int, weakref.ref[object] | None]] = []
        self._start_afresh()
        self.pool.add(self)

    def _start_afresh(self) -> None:
        """Resets what counts from the last moment at which the connection was at rest."""
        self.head_bytes = self.body_bytes = 0
        self.seconds_left = self.pool.limits.request

    def connection_lost(self, exc: Exception | None) -> None:
        self.pool.discard(self)
        self._abandon_request()
        super().connection_lost(exc)
        # Requests refer back to their connection, and would stay until a garbage collection.
        self.pipeline.clear()
        self.running = self.receiving = None
        self._forget_finished_request()

    def _forget_finished_request(self) -> None:
        """Drops the request, since an idle connection is counted as holding nothing."""
        if not (self.running or self.pipeline or self.receiving):
            self.head_bytes = self.body_bytes = 0
            self.cycle = self.scope = self.headers = None  # type: ignore[assignment]
            self.url = b""

    # Receiving

    def data_received(self, data: bytes) -> None:
        if not (self.receiving or self.running or self.given_up or self.flow.write_paused):
            self._start_afresh()
        before = self._received_bytes()
        self._parse(data)
        self.pool.note_growth(self._received_bytes() - before)

    def _received_bytes(self) -> int:
        """Returns the memory of the unanswered requests. A pipeline may never come to rest."""
        heads = min(self.head_bytes, (len(self.pipeline) + 2) * _LARGEST_REQUEST_BYTES)
        return heads + min(self.body_bytes, _BUFFERED_BODY_BYTES)

    def _parse(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not self.given_up:
            piece, body_bytes = data[start : start + self.allowed], self.body_bytes
            self.allowed -= len(piece)
            try:
                self.parser.feed_data(piece)
                start += len(piece)
            except httptools.HttpParserUpgrade as upgrade:
                start += upgrade.args[0]
                self._decline_upgrade()
            except httptools.HttpParserError:
                self._give_up(400)
            if self.body_bytes == body_bytes:
                self.head_bytes += 2 * len(piece)  # A path is held both encoded and decoded.
            if not self.allowed:
                self._give_up(431)

    def _decline_upgrade(self) -> None:
        """Parses a request again without its offer of an upgrade, or its body would be skipped."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if method == b"CONNECT":
            self._give_up(400)
        else:
            self.parser = httptools.HttpRequestParser(self)
            self._parse(b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines)))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self.used:
            self.progress_at = self.loop.time()
        self.receiving, self.used = _Part.HEAD, True
        self.scope["extensions"] = {ROOM_EXTENSION: {"wait": self._wait_for_room}}

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) < MAX_HEADERS:
            self.head_bytes += _HEADER_BYTES
            super().on_header(name, value)
        else:
            self._give_up(431)

    def on_headers_complete(self) -> None:
        self.allowed, self.progress_at = MAX_HEAD_BYTES, self.loop.time()
        if not (self.given_up or self.parser.should_upgrade()):
            self.head_bytes += _REQUEST_BYTES
            if not self.url.startswith(b"/"):
                self._take_host_from_target()
            super().on_headers_complete()
            self.receiving = _Part.BODY

    def _take_host_from_target(self) -> None:
        """Lets an absolute target override `Host`, as RFC 9112 says in section 3.2.2."""
        if target := _ABSOLUTE_TARGET.fullmatch(self.url):
            self.url = b"/" + target[2]
            hosts = [at for at, (name, _) in enumerate(self.headers) if name == b"host"]
            if hosts:
                self.headers[hosts[0]] = (b"host", target[1])
            elif self.parser.get_http_version() == "1.0":
                self.headers.append((b"host", target[1]))

    def on_body(self, body: bytes) -> None:
        self.allowed = MAX_HEAD_BYTES
        self.body_bytes += len(body)
        self._note_progress(len(body))
        if self.receiving is _Part.BODY:
            super().on_body(body)

    def on_message_complete(self) -> None:
        was_accepted = self.receiving is _Part.BODY
        self.receiving, self.allowed = None, MAX_HEAD_BYTES
        if was_accepted:
            super().on_message_complete()
            self._forget_finished_request()
        if len(self.pipeline) >= MAX_PIPELINED:
            self._give_up(429)

    # Answering

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.running = cycle
        super()._start_asgi_task(cycle, partial(self._run, app))

    async def _run(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the app, but not while the client is behind, so that it holds no waiting body."""

        async def send_and_note(message: Message) -> None:
            await send(message)
            self._note_sent(message.get("body", b""), message.pop(CACHE_ENTRY, None))
            if message.get("more_body"):
                await self.flow.drain()

        if self.flow.write_paused:
            await self.flow.drain()
            if self.transport.is_closing():
                return
        try:
            await app(scope, receive, send_and_note)
        finally:
            self.pool.release_room(self)

    async def _wait_for_room(self) -> int:
        """Returns a stream's next allowance, once its last chunk has left memory."""
        if self.transport.get_write_buffer_size() and not self.transport.is_closing():
            self.transport.set_write_buffer_limits(0)
            await self.flow.drain()
            if not self.transport.is_closing():
                self.transport.set_write_buffer_limits(SMALL_BODY_BYTES)
        return await self.pool.wait_for_room(self)

    def _note_sent(self, body: bytes | memoryview, cache_entry: object) -> None:
        """Accounts for a body, which the transport keeps whole until the last of it is sent."""
        self.seconds_left += len(body) / self.pool.limits.bytes_a_second
        whole: Any = body.obj if isinstance(body, memoryview) else body
        if len(whole) > TRACKED_BODY_BYTES:
            if not self.transport.get_write_buffer_size():
                self.unsent_bodies.clear()
                return
            # At most four tracked bodies fit in the buffer before the connection is paused.
            del self.unsent_bodies[: -SMALL_BODY_BYTES // TRACKED_BODY_BYTES]
            entry = None if cache_entry is None else weakref.ref(cache_entry)
            self.unsent_bodies.append((id(whole), len(whole), entry))
            self.pool.note_unsent(id(whole), len(whole))

    def on_response_complete(self) -> None:
        self.running, self.progress_at = None, self.loop.time()
        self._forget_finished_request()
        super().on_response_complete()
        self._unset_keepalive_if_required()  # A replay would not reset uvicorn's idle timer.

    def resume_writing(self) -> None:
        self._note_progress(0)
        del self.unsent_bodies[:-1]
        super().resume_writing()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(self.pool.limits.drain, self.transport.abort)

    # What the pool asks

    def waiting_for(self) -> Waiting:
        if self.transport.get_write_buffer_size():
            return Waiting.CLIENT
        if self.flow.read_paused or (self.running and self.receiving is not _Part.BODY):
            return Waiting.SERVER
        return (
            Waiting.CLIENT if self.receiving or self.given_up or not self.used else Waiting.NOBODY
        )

    def held_bytes(self) -> int:
        unsent = min(self.transport.get_write_buffer_size(), SMALL_BODY_BYTES)
        task = _TASK_BYTES if self.running else 0
        return self._received_bytes() + task + (0 if self.unsent_bodies else unsent)

    def held_bodies(self) -> dict[int, int]:
        if not self.transport.get_write_buffer_size():
            self.unsent_bodies.clear()
        return {body: size for body, size, entry in self.unsent_bodies if not (entry and entry())}

    def check_deadlines(self) -> None:
        limits, unsent, waiting = self.pool.limits, self._count_unsent(), self.waiting_for()
        if unsent != self.unsent or waiting is Waiting.SERVER:
            self.unsent = unsent
            self._note_progress(0)
        waited = self.loop.time() - self.progress_at
        if waiting is Waiting.CLIENT:
            self.seconds_left -= limits.tick
        elif waiting is Waiting.NOBODY:
            self._start_afresh()
        is_late = self.seconds_left < 0
        if unsent:
            if waited >= limits.stall or is_late:
                self.abort()
        elif self.receiving and not self.given_up:
            if waited >= (limits.head if self.receiving is _Part.HEAD else limits.stall) or is_late:
                self._give_up(408)
        elif waited >= (limits.idle if self.used and not self.given_up else limits.head):
            self.transport.close()

    def abort(self) -> None:
        self._abandon_request()
        self.transport.abort()

    def _note_progress(self, size: int) -> None:
        self.progress_at = self.loop.time()
        self.seconds_left += size / self.pool.limits.bytes_a_second

    def _count_unsent(self) -> int:
        """Returns the unsent bytes, with Linux's own queue, where alone a slow reader shows."""
        waiting, queued = self.transport.get_write_buffer_size(), array.array("i", [0])
        if waiting:
            with suppress(OSError):
                fcntl.ioctl(self.transport.get_extra_info("socket"), termios.TIOCOUTQ, queued)
        return waiting + queued[0]

    def _give_up(self, status: int) -> None:
        """Parses no more. If earlier requests are unanswered, their answers are the last."""
        if self.given_up:
            return
        self.given_up = True
        if self.watch and self.receiving is not _Part.BODY:  # In a body, the app reports it.
            self.watch(RequestEvent(b"", b"", "other", status, seconds=0), (self.client, b""))
        if self.receiving is _Part.BODY:
            if not (self.pipeline or self.cycle.response_started):
                self.transport.write(head_of(status, _CLOSING))
            self._abandon_request()
            self.transport.close()
        elif self.running:
            self.cycle.keep_alive = False
        else:
            # Only half closed for now: closing with input unread could reset the answer away.
            self.transport.write(head_of(status, _CLOSING))
            self.transport.write_eof()
            self.progress_at = self.loop.time()

    def _abandon_request(self) -> None:
        if self.running:  # uvicorn would tell only the last of several pipelined requests.
            self.running.disconnected = True
            self.running.message_event.set()
