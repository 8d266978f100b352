"""This module has the emulator's socket, and the routes through which other languages drive it."""

import asyncio
import hmac
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any, TypeVar

import uvicorn
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from gateway.emulator.app import Clock, Instances
from gateway.emulator.faults import Fault, Seconds
from gateway.server.limits import Limits
from gateway.web import NO_STORE, response_with

M = TypeVar("M", bound=BaseModel)

_CONTROL_ROOT = b"/_emulator/"
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


@asynccontextmanager
async def serving(
    listener: socket.socket, secret: str, clock: Clock, *, strict: bool
) -> AsyncIterator[Instances]:
    """This is plain uvicorn, since the gateway's own server tunes the process that it runs in."""
    transports: dict[tuple[str, int], asyncio.Transport] = {}

    class Connection(H11Protocol):
        """ASGI cannot drop a connection without a reply, so the transports are kept for that."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.peer = transport.get_extra_info("peername")
            transports[self.peer] = transport

        def connection_lost(self, exc: Exception | None) -> None:
            transports.pop(self.peer, None)
            super().connection_lost(exc)

    def cut(scope: Scope) -> None:
        if transport := transports.get(scope["client"]):
            transport.abort()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_control = scope["raw_path"].startswith(_CONTROL_ROOT)
        await (control if is_control else instances)(scope, receive, send)

    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # Its lines would hold signatures.
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=int(Limits.idle),
    )
    async with Instances.open(secret, clock, cut, strict=strict) as instances:
        control, server = Control(instances), uvicorn.Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield instances
        finally:
            server.should_exit = server.force_exit = True
            await running
            for transport in list(transports.values()):
                transport.abort()


class Advance(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    advance: Seconds


class Control:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._routes: dict[str, Callable[[bytes], Awaitable[dict[str, Any]]]] = {
            "POST /_emulator/reset": self._reset,
            "POST /_emulator/clock": self._advance,
            "POST /_emulator/faults": self._add_fault,
            "GET /_emulator/requests": self._list_requests,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._authorize(request)
            if not (handler := self._routes.get(f"{request.method} {scope['path']}")):
                raise HTTPException(404, f"The control routes are {', '.join(self._routes)}")
            status, reply = 200, await handler(await request.body())
        except HTTPException as error:
            status, reply = error.status_code, {"error": error.detail}
        body = json.dumps(reply).encode()
        await response_with(status, b"application/json", body, NO_STORE)(scope, receive, send)

    def _authorize(self, request: Request) -> None:
        """A test's secret is often easy to guess, so browsers are refused even if they have it.

        A page shows itself by `Origin` or `Sec-Fetch-Site`, or else by its own name in `Host`.
        """
        headers = request.headers
        if "origin" in headers or "sec-fetch-site" in headers:
            raise HTTPException(403, "A web page cannot control the emulator")
        if headers.get("host", "").partition(":")[0].lower() not in _LOOPBACK_NAMES:
            raise HTTPException(403, f"Address the emulator as {' or '.join(_LOOPBACK_NAMES)}")
        offered = headers.get("authorization", "").encode("latin-1")
        if not hmac.compare_digest(offered, f"Bearer {self._instances.secret}".encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer <secret>`")

    async def _reset(self, _: bytes) -> dict[str, Any]:
        faults = self._instances.current.faults
        await self._instances.reset()
        return {"unfired": [fault.model_dump() for fault in faults if not fault.fired]}

    async def _advance(self, body: bytes) -> dict[str, Any]:
        return {"now": await self._instances.advance(_parse(Advance, body).advance)}

    async def _add_fault(self, body: bytes) -> dict[str, Any]:
        self._instances.current.faults.append(fault := _parse(Fault, body))
        return fault.model_dump()

    async def _list_requests(self, _: bytes) -> dict[str, Any]:
        return {"requests": [asdict(request) for request in self._instances.current.requests]}


def _parse(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as invalid:
        causes = [": ".join([*map(str, each["loc"]), each["msg"]]) for each in invalid.errors()]
        causes.append(f"The body is a JSON object with {', '.join(model.model_fields)}")
        raise HTTPException(400, ". ".join(causes)) from None
