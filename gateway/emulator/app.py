"""The real gateway over a throwaway store, behind a layer that logs and fails requests.

Everything here runs on the emulator's event loop.
"""

import asyncio
import math
import time
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.app import Gateway, open_gateway
from gateway.emulator.faults import Fault, LoggedRequest
from gateway.emulator.sites import refusal_of_visits
from gateway.emulator.strict import WORKER_POLICY, WorkerSigner, as_the_worker
from gateway.proxy.app import REFUSAL_REASON, refuse, store_failure
from gateway.settings import Settings
from gateway.site.keys import HEAD, Address
from gateway.storage.embedded.store import EmbeddedStore
from gateway.storage.spool import MEMORY_BYTES
from gateway.web import REFUSAL, replaying
from signer import Code, Refusal, Signer

ALL_KEYS = 2**62
SETTLE_SECONDS = 5  # A client that stalls in mid-request must not hang the test.
CUT = "sitegate.cut"  # in a scope's state: closes the connection at once, without a reply

_POLL_SECONDS = 0.005
_INJECTED = "the test asked for this fault"
_HELD_UNTIL = "sitegate.held_until"  # in a slow request's scope: when it is released
# A signature is judged as of its request's arrival, so a request cannot expire while it is held.
_ARRIVAL: ContextVar[float] = ContextVar("arrival")


class Clock:
    """The real time, in Unix seconds, plus however far a test has moved it."""

    offset = 0.0

    def __call__(self) -> float:
        return time.time() + self.offset


class App:
    """The gateway, its faults and its log. A reset replaces all three."""

    gateway: Gateway  # Its client bypasses the log and the faults.

    def __init__(self, folder: Path, store: EmbeddedStore, secret: str, clock: Clock) -> None:
        self.store = store
        self.secret = secret
        self.strict = False
        self.faults: list[Fault] = []
        self.requests: list[LoggedRequest] = []
        # `model_construct` skips the environment, whose settings are meant for a real gateway.
        self._settings = Settings.model_construct(data=folder, secret=secret, no_api=True)
        self._clock = clock
        self._under_way: dict[asyncio.Future[None], Scope] = {}
        self._resources = AsyncExitStack()
        self._resetting = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resetting:
            done = asyncio.get_running_loop().create_future()
            self._under_way[done] = scope
        app: ASGIApp = partial(as_the_worker, self.gateway) if self.strict else self.gateway.app
        try:
            if request := LoggedRequest.of(scope):
                self.requests.append(request)
                app = partial(self._intercept, app, request)
            await app(scope, receive, send)
        finally:
            del self._under_way[done]
            done.set_result(None)

    async def reset(self, strict: bool | None = None) -> None:
        """Starts again. The store is emptied, since a new one waits for the disk several times."""
        async with self._resetting:
            await self.aclose()
            store, clock = self.store, self._clock
            entries = await store.entries("", ALL_KEYS)
            await asyncio.gather(*(store.delete(entry.key) for entry in entries))
            if any(entry.size > MEMORY_BYTES for entry in entries):
                await store.compact(erase=False)  # Their files would stay for a day.
            self.faults, self.requests, clock.offset = [], [], 0
            self.strict = self.strict if strict is None else strict
            make = partial(WorkerSigner, policy=WORKER_POLICY) if self.strict else Signer
            signer = make(self.secret, clock=lambda: _ARRIVAL.get(clock()))
            opening = open_gateway(self._settings, store, clock, signer=signer)
            self.gateway = await self._resources.enter_async_context(opening)

    async def aclose(self) -> None:
        for scope in self._under_way.values():
            scope[_HELD_UNTIL] = 0
            scope["state"][CUT]()
        await self.settle()
        await self._resources.aclose()

    async def advance(self, seconds: float) -> float:
        """Moves the clock, and waits for the slow requests whose time has come."""
        self._clock.offset += seconds
        await self.settle(SETTLE_SECONDS, released_by=self._clock())
        await self.store.sweep()
        return self._clock()

    async def settle(self, seconds: float | None = None, released_by: float = math.inf) -> None:
        """Waits up to `seconds` for the requests under way, or only for slow ones that are due."""
        requests = self._under_way.items()
        if due := [done for done, it in requests if it.get(_HELD_UNTIL, math.inf) <= released_by]:
            await asyncio.wait(due, timeout=seconds)

    async def _intercept(
        self, app: ASGIApp, request: LoggedRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        _ARRIVAL.set(arrival := self._clock())
        fault = self._fault_for(request, on_reply=False)

        async def log_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                request.status, request.error = message["status"], scope.get(REFUSAL)
                request.reason = scope.get(REFUSAL_REASON) or await self._fault_in_head(request)
                request.etag = dict(message["headers"]).get(b"etag", b"").decode() or None
                if request.fault == "lost_reply":
                    scope["state"][CUT]()
                    # The server must see the disconnection, or it would try to send a reply.
                    while (await receive())["type"] != "http.disconnect":
                        pass
                elif request.etag and self._fault_for(request, on_reply=True):
                    message["headers"] = [
                        (name, b"W/" + value if name == b"etag" else value)
                        for name, value in message["headers"]
                    ]
            await send(message)

        if request.fault == "before":
            app = refuse(scope, store_failure(request.method, _INJECTED))
        elif request.fault == "busy":
            app = refuse(scope, Refusal(Code.BUSY, _INJECTED))
        elif fault and fault.mode == "slow":
            scope[_HELD_UNTIL] = arrival + fault.seconds
            receive = await self._hold(scope, receive)
        await app(scope, receive, log_and_send)

    def _fault_for(self, request: LoggedRequest, *, on_reply: bool) -> Fault | None:
        """Returns the first fault that strikes, of those in the order in which they were added.

        `weak_etag` is matched on the reply, so that one without an ETag does not use it up.
        """
        for fault in self.faults:
            if (fault.mode == "weak_etag") == on_reply and fault.strikes(request):
                request.fault = fault.mode
                return fault
        return None

    async def _fault_in_head(self, request: LoggedRequest) -> str | None:
        """Says why a head that was just written cannot be served, since the proxy takes any."""
        if request.method == "PUT" and (site := HEAD.parse(request.key)):
            storage, address = self.gateway.storage, Address(*site)
            if refused := await refusal_of_visits(storage, address, strict=self.strict):
                return f"visitors will be {refused}"
        return None

    async def _hold(self, scope: Scope, receive: Receive) -> Receive:
        """Reads the body and then waits, so that a write applies even if its client gives up."""
        unread = [await receive()]
        while unread[-1].get("more_body"):
            unread.append(await receive())
        while self._clock() < scope[_HELD_UNTIL]:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return replaying(unread, receive)
