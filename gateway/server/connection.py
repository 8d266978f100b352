"""uvicorn's HTTP/1.1 connection, with a fast path in front of it and limits around it.

This is the only module that touches uvicorn's undocumented members, and the reason why its version
is bounded. The fast path steps aside unless the connection is at rest: no request half received or
unanswered, and no client that has stopped reading.
"""

import array
import fcntl
import termios
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway.server.limits import MAX_HEAD_BYTES, MAX_PIPELINED, Deadlines
from gateway.server.plain_reads import Key, key_of
from gateway.server.replays import Replays, last_words
from gateway.server.watching import Served, Watch
from gateway.web import REPLAY_EXTENSION


class _Part(Enum):
    HEAD = auto()
    BODY = auto()


class Connection(HttpToolsProtocol):
    def __init__(
        self, replays: Replays, deadlines: Deadlines, watch: Watch | None, **uvicorns: Any
    ) -> None:
        super().__init__(**uvicorns)
        self.replays = replays
        self.deadlines = deadlines
        self.watch = watch

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.receiving: _Part | None = None
        self.running: RequestResponseCycle | None = None
        self.key: Key | None = None  # of the request being parsed, if its answer may be kept
        self.room = MAX_HEAD_BYTES  # what may still arrive before a head ends or a body goes on
        self.deaf = False
        self.waited = 0.0  # seconds since the client made progress
        self.used = False  # until then, the time for a head runs from the connection's start
        self.unsent = 0
        self.timer = self.loop.call_later(self.deadlines.tick, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self.timer.cancel()
        self._abandon_request()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        busy = self.receiving or self.running or self.deaf or self.flow.write_paused
        key = None if busy else key_of(data)
        if key and (replay := self.replays.find(key, self.server_state.default_headers)):
            self.waited, self.used = 0, True
            if replay.body:
                self.transport.writelines((replay.wire, replay.body))
            else:
                self.transport.write(replay.wire)
            if self.watch:
                self.replays.stats.hits += 1
                self.watch(replay.served, self.client, data)
        else:
            self.key = key
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not self.deaf:
            piece = data[start : start + self.room]
            self.room -= len(piece)
            try:
                self.parser.feed_data(piece)
                start += len(piece)
            except httptools.HttpParserUpgrade as upgrade:
                start += upgrade.args[0]
                self._decline_upgrade()
            except httptools.HttpParserError:
                self._give_up(400)
            if not self.room:
                self._give_up(431)

    def _decline_upgrade(self) -> None:
        """httptools skips the body of a request that offers an upgrade. Parse it again without."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if method == b"CONNECT":
            self._give_up(400)
        else:
            self.parser = httptools.HttpRequestParser(self)
            self._parse(b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines)))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving, self.waited, self.used = _Part.HEAD, 0 if self.used else self.waited, True
        if self.key:
            self.scope["extensions"] = {REPLAY_EXTENSION: {"offer": self.replays.taker(self.key)}}

    def on_headers_complete(self) -> None:
        self.room, self.waited = MAX_HEAD_BYTES, 0
        if not (self.deaf or self.parser.should_upgrade()):
            super().on_headers_complete()
            self.receiving = _Part.BODY

    def on_body(self, body: bytes) -> None:
        self.room, self.waited = MAX_HEAD_BYTES, 0
        if self.receiving is _Part.BODY:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self.receiving is _Part.BODY:
            super().on_message_complete()
        self.receiving, self.room = None, MAX_HEAD_BYTES
        if len(self.pipeline) >= MAX_PIPELINED:
            self._give_up(429)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.running = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self.running, self.waited = None, 0
        super().on_response_complete()

    def resume_writing(self) -> None:
        self.waited = 0
        super().resume_writing()

    def timeout_keep_alive_handler(self) -> None:
        """`_tick` closes idle connections, since a replay does not reset uvicorn's timer."""

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(self.deadlines.drain, self.transport.abort)

    def _tick(self) -> None:
        deadlines, unsent = self.deadlines, self._count_unsent()
        self.timer = self.loop.call_later(deadlines.tick, self._tick)
        waited, self.waited = self.waited, self.waited + deadlines.tick
        if unsent != self.unsent:
            self.unsent, self.waited = unsent, 0
        elif unsent:
            if waited >= deadlines.stall:
                self.transport.abort()
        elif self.flow.read_paused or (self.running and self.receiving is not _Part.BODY):
            self.waited = 0  # the client is waiting for us
        elif self.receiving and not self.deaf:
            if waited >= (deadlines.head if self.receiving is _Part.HEAD else deadlines.stall):
                self._give_up(408)
        elif waited >= (deadlines.idle if self.used and not self.deaf else deadlines.head):
            self.transport.close()

    def _count_unsent(self) -> int:
        """With Linux's own queue: it holds megabytes, and only there does a slow reader show."""
        waiting, queued = self.transport.get_write_buffer_size(), array.array("i", [0])
        if waiting:
            with suppress(OSError):
                fcntl.ioctl(self.transport.get_extra_info("socket"), termios.TIOCOUTQ, queued)
        return waiting + queued[0]

    def _give_up(self, status: int) -> None:
        """Parse no more. If earlier requests are unanswered, their answers are the last."""
        if self.deaf:
            return
        self.deaf = True
        if self.watch and self.receiving is not _Part.BODY:  # in a body, the app reports it
            self.watch(Served(b"", b"", "other", status, seconds=0), self.client, b"")
        if self.receiving is _Part.BODY:
            if not (self.pipeline or self.cycle.response_started):
                self.transport.write(last_words(status))
            self._abandon_request()
            self.transport.close()
        elif self.running:
            self.cycle.keep_alive = False
        else:
            # Only half closed for now: closing with input unread could reset the answer away.
            self.transport.write(last_words(status))
            self.transport.write_eof()
            self.waited = 0

    def _abandon_request(self) -> None:
        if self.running:  # uvicorn would tell only the last of several pipelined requests
            self.running.disconnected = True
            self.running.message_event.set()
