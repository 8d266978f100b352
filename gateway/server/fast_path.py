"""Answers visitors' plain requests, and signed reads, without the cost of ASGI.

No serving rule lives here. The answer comes from the same functions that the app calls. If it has a
lease, its bytes are kept as a replay, and sent again to requests that have the same key.
"""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from starlette.types import Scope

from gateway.proxy.app import REPLY, Proxy
from gateway.public.app import SITE_PATH, Public
from gateway.public.cache import NotLoaded
from gateway.public.request import Visit
from gateway.server.connection import TRACKED_BODY_BYTES, Connection, head_of
from gateway.server.connection_pool import Waiting
from gateway.server.recogniser import Key, Recogniser, range_of, request_of
from gateway.server.replays import Replay, Replays
from gateway.server.telemetry.events import RequestEvent
from gateway.web import Response

_SITE_ROOT = re.compile(rb"[A-Z]+ (?:%s)?" % SITE_PATH.pattern)
_DEFERRED_BYTES = 12 * 1024

# Sends a reply that took so many seconds to get. Returns False if the app has to send it.
_Answer = Callable[[Response, float], bool]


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
        if key := self.recogniser.read(data):
            self.progress_at, self.used = self.loop.time(), True
            if self._replay(key, data) or self._decide(key, data):
                return
        super().data_received(data)

    def _replay(self, key: Key, data: bytes) -> bool:
        """Sends a replay, if there is one that fits the request."""
        replays, dated = self.replays, self.server_state.default_headers
        replay = replays.find(key, dated) or replays.find(_key_of_misses(key), dated)
        if not replay or (replay.may_replay_to and not replay.may_replay_to((self.client, data))):
            return False
        event = replay.event
        if replay.also_misses:
            request = key[0].removesuffix(b"?")
            if (path := replay.also_misses(request.partition(b" ")[2])) is None:
                return False
            replays.count_missing(replay, path)
            event = replace(event, request=request) if self.watch else event
        if not replay.body:
            self.transport.write(replay.wire)
        elif not replay.is_partial:
            self._write(replay.wire, replay.body, replay.cache_entry)
        elif part := replay.part(range_of(data)):
            self._write(*part, replay.cache_entry)
            event = replace(event, size=len(part[1])) if self.watch else event
        else:
            return False
        replay.uses += 1
        if self.watch:
            replays.stats.hits += 1
            self.watch(event, (self.client, data))
        return True

    def _decide(self, key: Key, data: bytes) -> bool:
        """Answers the request if it can. Returns False if the app has to."""
        if not (self.public and (request := request_of(data, key))):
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
        if reply.lease and (b"range" not in visit.headers or reply.status == 206):
            is_shared = bool(reply.also_misses) and _key_of_misses(key) not in self.replays
            if self.replays.admits(place := _key_of_misses(key) if is_shared else key):
                event = _event_of(key, visit, reply, len(body), None)
                self.replays.keep(place, Replay(head, body, reply, event, is_shared))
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


def _key_of_misses(key: Key) -> Key:
    """Returns the key of the 404 that a site's missing paths share. No request has it."""
    root = _SITE_ROOT.match(key[0])
    assert root
    return root[0] + b" ", key[1]


def _event_of(
    key: Key, visit: Visit, reply: Response, size: int, seconds: float | None
) -> RequestEvent:
    name, value = reply.headers[0]
    request, age = key[0].removesuffix(b"?"), int(value) if name == b"age" else None
    host = visit.headers[b"host"]
    return RequestEvent(request, host, "public", reply.status, size, age, seconds, reply.refusal)
