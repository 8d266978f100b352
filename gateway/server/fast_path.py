"""Answers visitors' plain requests, and signed reads, without the cost of ASGI.

A plain request is exactly one whole HTTP/1.1 GET or HEAD, with no body, on a connection that stays
open. Everything else is left to uvicorn's parser and the app.

No serving rule lives here. The answer comes from the same functions that the app calls. If it has a
lease, its bytes are kept as a replay, and sent again to requests that have the same key.
"""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, cast

import httptools
from starlette.types import Scope

from gateway.proxy.app import REPLY, Proxy
from gateway.public.app import Public
from gateway.public.cache import NotLoaded
from gateway.public.request import DECIDING_HEADERS, Visit, essence
from gateway.server.connection import TRACKED_BODY_BYTES, Connection, head_of
from gateway.server.connection_pool import Waiting
from gateway.server.replays import Key, Replay, Replays
from gateway.server.telemetry.events import RequestEvent
from gateway.web import Header, Response

MAX_BYTES = 4096

# The first group ends in `?` if there is a query. An empty one is left to the app, since its answer
# would otherwise be replayed to requests that do have a query.
_REQUEST_LINE = re.compile(
    rb"((?:GET|HEAD) /[!$->@-~]*+(?:\?(?! )|(?= )))([!$-~]*+) HTTP/1\.1\r(?=\n)"
)
_FRAMING = (b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
# No replay depends on the values of these, so they are read only when an answer is decided.
_READ_LATE = {b"range", b"accept-language"}
_RANGE = re.compile(rb"\n[Rr](?i:ange):([^\r]*)")
_LANGUAGE = re.compile(rb"\n[Aa](?i:ccept-language):([^\r]*)")
_END = b"\r"  # The empty line, as `_LINES` finds it.
_NOT_PLAIN = 0  # No header line may hold this byte.
_DEFERRED_BYTES = 12 * 1024

# Sends a reply that took so many seconds to get. Returns False if the app has to send it.
_Answer = Callable[[Response, float], bool]
_MAX_KNOWN_LINES = 8192
_MAX_KNOWN_LINE_BYTES = 200


def _line_finder() -> re.Pattern[bytes]:
    """Finds the empty line, the deciding headers, and any that make a request not plain."""
    starts = [name + b":" for name in sorted({*DECIDING_HEADERS, *_FRAMING} - _READ_LATE)]
    starts.append(rb"connection:(?! keep-alive\r)")
    # With each first letter as a set of its two cases, the engine passes over most lines at once.
    groups = groupby(sorted(starts), key=lambda start: start[:1])
    branches = b"|".join(
        b"[%s%s](?i:%s)" % (first, first.upper(), b"|".join(start[1:] for start in group))
        for first, group in groups
    )
    return re.compile(rb"\n((?:%s|\r).*|[Rr](?i:ange):)" % branches)


_LINES = _line_finder()


@lru_cache(maxsize=512)
def _header(line: bytes) -> Header:
    name, _, value = line.partition(b":")
    name = name.lower()
    return name, essence(name, value.strip(b" \t\r"))


class _Shares(dict[bytes, bytes]):
    """What each line adds to a key. Most lines are the same for many visitors."""

    def __missing__(self, line: bytes) -> bytes:
        name, value = _header(line)
        # No share is empty, so a request that repeats a header has a key of its own.
        share = b"%s:%s\n" % (name, value) if name in DECIDING_HEADERS else bytes([_NOT_PLAIN])
        share = _END if line == _END else share
        if len(self) == _MAX_KNOWN_LINES:
            self.clear()
        if len(line) <= _MAX_KNOWN_LINE_BYTES:
            self[line] = share
        return share


class Recogniser:
    """Finds the lines that matter with one search, and has the real parser check the syntax."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(None)
        self._share_of = _Shares().__getitem__

    def read(self, data: bytes) -> tuple[Key, bytes, list[bytes]] | None:
        """Returns the key, the query and the header lines of a plain request."""
        if len(data) > MAX_BYTES or not (start := _REQUEST_LINE.match(data)):
            return None
        lines = _LINES.findall(data)
        shares = b"".join(map(self._share_of, lines))
        # If the only empty line is at the end and no header announces a body, the parser is left
        # between two requests, ready for the next connection's.
        is_whole = data[-4:] == b"\r\n\r\n" and _END[0] not in shares[:-1]
        if not is_whole or _NOT_PLAIN in shares:
            return None
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._parser = httptools.HttpRequestParser(None)
            return None
        return (start[1], shares), start[2], lines


def request_of(
    data: bytes, key: Key, query: bytes, lines: list[bytes]
) -> tuple[str, bytes, bytes, dict[bytes, bytes]] | None:
    """Returns the method, path, query and headers, or None if `Host` is absent or any repeats."""
    headers = dict(map(_header, lines))
    if len(headers) < len(lines) or b"host" not in headers:
        return None
    if b"range" in headers:
        headers[b"range"] = _range_of(data)
    if languages := _LANGUAGE.findall(data):
        headers[b"accept-language"] = b", ".join([each.strip(b" \t") for each in languages])
    method, _, path = key[0].removesuffix(b"?").partition(b" ")
    return "GET" if method == b"GET" else "HEAD", path, query, headers


def _range_of(data: bytes) -> bytes:
    line = _RANGE.search(data)
    return line[1].strip(b" \t") if line else b""


class FastConnection(Connection):
    """Takes the fast path only at rest: with no request under way, and no client behind."""

    def __init__(
        self,
        public: Public | None,
        proxy: Proxy | None,
        recogniser: Recogniser,
        replays: Replays,
        *rest: Any,
        **uvicorns: Any,
    ) -> None:
        super().__init__(*rest, **uvicorns)
        self.public = public
        self.proxy = proxy
        self.recogniser = recogniser
        self.replays = replays
        # A plain request that is waiting for the store. It is mutable so that it has an identity.
        self.deferred: bytearray | None = None

    def data_received(self, data: bytes) -> None:
        if (
            self.receiving
            or self.running
            or self.deferred
            or self.given_up
            or self.flow.write_paused
        ):
            self._hand_over()
            super().data_received(data)
            return
        if plain := self.recogniser.read(data):
            self.progress_at, self.used = self.loop.time(), True
            replay = self.replays.find(plain[0], self.server_state.default_headers)
            if (replay and self._replay(replay, data)) or self._decide(data, *plain):
                return
        super().data_received(data)

    def _replay(self, replay: Replay, data: bytes) -> bool:
        if replay.may_replay_to and not replay.may_replay_to((self.client, data)):
            return False
        event = replay.event
        if not replay.body:
            self.transport.write(replay.wire)
        elif not replay.is_partial:
            self._write(replay.wire, replay.body, replay.cache_entry)
        elif part := replay.part(_range_of(data)):
            self._write(*part, replay.cache_entry)
            event = replace(event, size=len(part[1])) if self.watch else event
        else:
            return False
        replay.uses += 1
        if self.watch:
            self.replays.stats.hits += 1
            self.watch(event, (self.client, data))
        return True

    def _decide(self, data: bytes, key: Key, query: bytes, lines: list[bytes]) -> bool:
        """Answers the request if it can. Returns False if the app has to."""
        if not (self.public and (request := request_of(data, key, query, lines))):
            return False
        try:
            visit = self.public.route(*request, {})
        except NotLoaded:  # The app finds out whose the host is.
            return False
        if not isinstance(visit, Visit):
            return visit is None and self._read_object(data, *request)
        visit.sender = self.client, data
        try:
            return self._answer(key, visit, self.public.decide(visit), 0)
        except NotLoaded as missing:
            reply = self.public.answer(visit, missing.with_traceback(None))
            self._defer(data, reply, partial(self._answer, key, visit))
            return True

    def _read_object(
        self, data: bytes, method: str, path: bytes, query: bytes, asked: dict[bytes, bytes]
    ) -> bool:
        """Answers a signed read. The proxy verifies each one, so none is ever replayed."""
        if not (self.proxy and method == "GET" and path.startswith(b"/o/")):
            return False

        def answer(reply: Response, seconds: float) -> bool:
            headers = self.server_state.default_headers + reply.headers
            head, body = head_of(reply.status, headers), reply.content
            # Metadata comes from the store, and a line break in it is left for uvicorn to refuse.
            is_sound = head.count(b"\r") == head.count(b"\n") == len(headers) + 2
            if not (is_sound and isinstance(body, bytes)):
                self._hand_over()
                if self.running:  # The app sends this reply, and need not read the object again.
                    cast(Scope, self.running.scope)[REPLY] = reply
                return False
            self._write(head, body, None)
            if self.watch:
                facts = ("proxy", reply.status, len(body), None, seconds, reply.refusal)
                event = RequestEvent(b"GET " + path, asked[b"host"], *facts)
                self.watch(event, (self.client, data))
            return True

        scope = {"method": "GET", "raw_path": path, "query_string": query, "headers": asked.items()}
        self._defer(data, self.proxy.reply_to(scope), answer)
        return True

    def _defer(self, data: bytes, loading: Awaitable[Response], answer: _Answer) -> None:
        self.deferred = bytearray(data)
        task = self.loop.create_task(self._answer_later(self.deferred, loading, answer))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _answer_later(
        self, data: bytearray, loading: Awaitable[Response], answer: _Answer
    ) -> None:
        started = time.monotonic()
        try:
            reply = await loading
            seconds = time.monotonic() - started
            if self.deferred is data and answer(reply, seconds):
                self.deferred, self.progress_at = None, self.loop.time()
        finally:
            if self.deferred is data:
                self._hand_over()

    def _hand_over(self) -> None:
        """Gives a deferred request to the app, which streams, and keeps answers in their order."""
        if (data := self.deferred) is not None:
            self.deferred = None
            super().data_received(bytes(data))

    def _answer(self, key: Key, visit: Visit, reply: Response, seconds: float) -> bool:
        body = reply.content if visit.method == "GET" else b""
        if not isinstance(body, (bytes, memoryview)):
            return False
        head = head_of(reply.status, self.server_state.default_headers + reply.headers)
        if len(body) > TRACKED_BODY_BYTES:
            self._write(head, body, reply.cache_entry)
        else:
            self.transport.write(head + body)
        if reply.hit and self.replays.tally is not None:
            self.replays.tally.count(reply.hit, 1, len(body))
        # A key does not tell one range from another, and only a 206 can be cut to fit any.
        fits_key = b"range" not in visit.headers or reply.status == 206
        if reply.lease and fits_key and self.replays.admits(key):
            event = _event_of(key, visit, reply, len(body), None)
            self.replays.keep(key, Replay(head, body, reply, reply.lease, event))
        if self.watch:
            self.watch(_event_of(key, visit, reply, len(body), seconds), visit.sender)
        return True

    def _write(self, head: bytes, body: bytes | memoryview, cache_entry: object) -> None:
        self.transport.writelines((head, body))
        if self.transport.get_write_buffer_size():
            self._start_afresh()
            self._note_sent(body, cache_entry)

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def waiting_for(self) -> Waiting:
        return Waiting.SERVER if self.deferred else super().waiting_for()

    def held_bytes(self) -> int:
        return super().held_bytes() + (_DEFERRED_BYTES if self.deferred else 0)

    def _abandon_request(self) -> None:
        self.deferred = None
        super()._abandon_request()


def _event_of(
    key: Key, visit: Visit, reply: Response, size: int, seconds: float | None
) -> RequestEvent:
    name, value = reply.headers[0]
    request, age = key[0].removesuffix(b"?"), int(value) if name == b"age" else None
    host = visit.headers[b"host"]
    return RequestEvent(request, host, "public", reply.status, size, age, seconds, reply.refusal)
