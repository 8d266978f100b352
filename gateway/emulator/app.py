"""The real gateway runs over a throwaway store, behind a layer that logs and fails requests.

Everything here runs on the emulator's event loop.
"""

import asyncio
import math
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.app import Gateway, open_gateway
from gateway.emulator.faults import Fault, LoggedRequest
from gateway.emulator.strict import WORKER_POLICY, R2Store, as_the_worker
from gateway.proxy.app import REFUSAL_REASON, refuse, store_failure
from gateway.settings import Settings
from gateway.storage.embedded.store import EmbeddedStore
from gateway.storage.spool import MEMORY_BYTES
from gateway.web import REFUSAL
from signer import Code, Refusal, Signer
from signer.keys import POLICY

Cut = Callable[[Scope], None]  # This closes a request's connection at once, without a reply.

ALL_KEYS = 2**62
SETTLE_SECONDS = 5  # A client that stalls in mid-request must not hang the test.

_POLL_SECONDS = 0.005
_INJECTED = "the test asked for this fault"
_HELD_UNTIL = "sitegate.held_until"  # A slow request's scope says when it is released.
# A signature is judged as of its request's arrival, so a request cannot expire while it is held.
_ARRIVAL: ContextVar[float] = ContextVar("arrival")


class Clock:
    """It gives the real time, in Unix seconds, plus however far a test has moved it."""

    def __init__(self) -> None:
        self.offset = 0.0

    def __call__(self) -> float:
        return time.time() + self.offset


class Instance:
    """An instance is the gateway, its faults and its log, from one reset to the next."""

    def __init__(
        self, app: ASGIApp, gateway: Gateway, store: EmbeddedStore, clock: Clock, cut: Cut
    ) -> None:
        self.storage = gateway.storage  # This client bypasses the log and the faults.
        self.store = store
        self.faults: list[Fault] = []
        self.requests: list[LoggedRequest] = []
        self._app = app
        self._clock = clock
        self._cut = cut
        self._under_way: dict[asyncio.Future[None], Scope] = {}
        self._closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        done = asyncio.get_running_loop().create_future()
        self._under_way[done] = scope
        try:
            if request := LoggedRequest.of(scope):
                self.requests.append(request)
                await self._intercept(request, scope, receive, send)
            else:
                await self._app(scope, receive, send)
        finally:
            del self._under_way[done]
            done.set_result(None)

    async def settle(self, seconds: float | None = None) -> None:
        """Wait for the requests under way, for up to `seconds`."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=seconds)

    async def settle_released(self) -> None:
        """Wait for the slow requests whose time has come."""
        now, requests = self._clock(), self._under_way.items()
        if due := [done for done, scope in requests if scope.get(_HELD_UNTIL, math.inf) <= now]:
            await asyncio.wait(due, timeout=SETTLE_SECONDS)

    async def close(self) -> None:
        self._closing = True
        for scope in self._under_way.values():
            self._cut(scope)
        await self.settle()

    async def _intercept(
        self, request: LoggedRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        _ARRIVAL.set(arrival := self._clock())
        fault = self._fault_for(request, on_reply=False)

        async def log_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                request.status, request.error = message["status"], scope.get(REFUSAL)
                request.reason = scope.get(REFUSAL_REASON)
                request.etag = dict(message["headers"]).get(b"etag", b"").decode() or None
                if request.fault == "lost_reply":
                    self._cut(scope)
                    # The server must see the disconnection, or it would try to send a reply.
                    while (await receive())["type"] != "http.disconnect":
                        pass
                elif request.etag and self._fault_for(request, on_reply=True):
                    message["headers"] = [
                        (name, b"W/" + value if name == b"etag" else value)
                        for name, value in message["headers"]
                    ]
            await send(message)

        app = self._app
        if request.fault == "before":
            app = refuse(scope, store_failure(request.method, _INJECTED))
        elif request.fault == "busy":
            app = refuse(scope, Refusal(Code.BUSY, _INJECTED))
        elif fault and fault.mode == "slow":
            scope[_HELD_UNTIL] = arrival + fault.seconds
            receive = await self._hold(receive, scope[_HELD_UNTIL])
        await app(scope, receive, log_and_send)

    def _fault_for(self, request: LoggedRequest, *, on_reply: bool) -> Fault | None:
        """Faults take turns in the order in which they were added.

        `weak_etag` is matched on the reply, so that one without an ETag does not use it up.
        """
        for fault in self.faults:
            if (fault.mode == "weak_etag") == on_reply and fault.strikes(request):
                request.fault = fault.mode
                return fault
        return None

    async def _hold(self, receive: Receive, until: float) -> Receive:
        """The body is read first, so that the write still applies if the client gives up."""
        unread = [await receive()]
        while unread[-1].get("more_body"):
            unread.append(await receive())
        unread.reverse()
        while self._clock() < until and not self._closing:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return receive_again


class Instances:
    """Holds the current instance. A reset replaces it, and keeps the address and the secret."""

    current: Instance

    def __init__(
        self, folder: Path, store: EmbeddedStore, secret: str, clock: Clock, cut: Cut
    ) -> None:
        self.strict = False
        self.secret = secret
        self._folder = folder
        self._store = store
        self._clock = clock
        self._cut = cut
        self._resources = AsyncExitStack()
        self._resetting = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, secret: str, clock: Clock, cut: Cut, *, strict: bool
    ) -> AsyncIterator[Self]:
        with tempfile.TemporaryDirectory(prefix="sitegate-emulator-") as folder:
            async with EmbeddedStore.open(Path(folder, "store"), clock) as store:
                instances = cls(Path(folder), store, secret, clock, cut)
                async with instances._resources:
                    instances.strict = strict
                    await instances.reset()
                    yield instances

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resetting:
            instance = self.current
        await instance(scope, receive, send)

    async def reset(self) -> None:
        """The store is emptied, because making a new one waits for the disk several times."""
        async with self._resetting:
            await self._resources.aclose()
            entries = await self._store.entries("", ALL_KEYS)
            await asyncio.gather(*(self._store.delete(entry.key) for entry in entries))
            if any(entry.size > MEMORY_BYTES for entry in entries):
                await self._store.compact(erase=False)  # Their files would stay for a day.
            self._clock.offset = 0
            self.current = await self._resources.enter_async_context(self._open_instance())

    async def advance(self, seconds: float) -> float:
        self._clock.offset += seconds
        await self.current.settle_released()
        await self._store.sweep()
        return self._clock()

    @asynccontextmanager
    async def _open_instance(self) -> AsyncIterator[Instance]:
        strict, store, clock = self.strict, self._store, self._clock
        policy = WORKER_POLICY if strict else POLICY
        signer = Signer(self.secret, clock=lambda: _ARRIVAL.get(clock()), policy=policy)
        # `model_construct` skips the environment, whose settings are meant for a real gateway.
        settings = Settings.model_construct(data=self._folder, secret=self.secret, no_api=True)
        wrap = R2Store.over if strict else None
        async with open_gateway(settings, store, clock, wrap, signer) as gateway:
            app = as_the_worker(gateway.app) if strict else gateway.app
            instance = Instance(app, gateway, store, clock, self._cut)
            try:
                yield instance
            finally:
                await instance.close()
