"""The emulator's socket, and the routes through which other languages drive it."""

import asyncio
import hmac
import json
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import uvicorn
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from gateway.emulator.app import CUT, App, Clock
from gateway.emulator.faults import Fault, Seconds
from gateway.server.limits import Limits
from gateway.storage.embedded.store import EmbeddedStore
from gateway.web import NO_STORE, response_with

M = TypeVar("M", bound=BaseModel)

_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


class Advance(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    advance: Seconds


class _Connection(H11Protocol):
    """Gives each request a way to drop its connection without a reply, which ASGI lacks."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {CUT: transport.abort}


@asynccontextmanager
async def serving(
    listener: socket.socket, secret: str, clock: Clock, *, strict: bool
) -> AsyncIterator[App]:
    """Serves with plain uvicorn, since the gateway's own server tunes the whole process."""
    with tempfile.TemporaryDirectory(prefix="sitegate-emulator-") as folder:
        async with (
            EmbeddedStore.open(Path(folder, "store"), clock) as store,
            aclosing(App(Path(folder), store, secret, clock)) as app,
        ):
            await app.reset(strict)
            config = uvicorn.Config(
                partial(_route, app),
                http=_Connection,
                interface="asgi3",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # Its lines would hold signatures.
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=int(Limits.idle),
            )
            server = uvicorn.Server(config)
            running = asyncio.create_task(server.serve([listener]))
            try:
                yield app
            finally:
                server.should_exit = server.force_exit = True
                await running
                for connection in list(server.server_state.connections):
                    connection.transport.abort()


async def _route(app: App, scope: Scope, receive: Receive, send: Send) -> None:
    answer: ASGIApp = app
    if scope["raw_path"].startswith(b"/_emulator/"):
        try:
            status, reply = 200, await _control(app, Request(scope, receive))
        except HTTPException as error:
            status, reply = error.status_code, {"error": error.detail}
        answer = response_with(status, b"application/json", json.dumps(reply).encode(), NO_STORE)
    await answer(scope, receive, send)


async def _control(app: App, request: Request) -> dict[str, Any]:
    _authorize(request, app.secret)
    match request.method, request.scope["path"].removeprefix("/_emulator/"):
        case "POST", "reset":
            faults = app.faults
            await app.reset()
            return {"unfired": [fault.model_dump() for fault in faults if not fault.fired]}
        case "POST", "clock":
            return {"now": await app.advance(_parse(Advance, await request.body()).advance)}
        case "POST", "faults":
            fault = _parse(Fault, await request.body())
            app.faults.append(fault)
            return fault.model_dump()
        case "GET", "requests":
            return {"requests": [asdict(each) for each in app.requests]}
    raise HTTPException(404, "Use POST /_emulator/clock, /faults or /reset, or GET /requests")


def _authorize(request: Request, secret: str) -> None:
    """Requires the secret. A test's is often easy to guess, so browsers are refused even with it.

    A page shows itself by `Origin` or `Sec-Fetch-Site`, or else by its own name in `Host`.
    """
    headers = request.headers
    if "origin" in headers or "sec-fetch-site" in headers:
        raise HTTPException(403, "A web page cannot control the emulator")
    if headers.get("host", "").partition(":")[0].lower() not in _LOOPBACK_NAMES:
        raise HTTPException(403, f"Address the emulator as {' or '.join(_LOOPBACK_NAMES)}")
    offered = headers.get("authorization", "").encode("latin-1")
    if not hmac.compare_digest(offered, f"Bearer {secret}".encode()):
        raise HTTPException(401, "Send the header `Authorization: Bearer <secret>`")


def _parse(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as invalid:
        causes = [": ".join([*map(str, each["loc"]), each["msg"]]) for each in invalid.errors()]
        causes.append(f"The body is a JSON object with {', '.join(model.model_fields)}")
        raise HTTPException(400, ". ".join(causes)) from None
