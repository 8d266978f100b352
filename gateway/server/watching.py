"""What metrics and the access log are told about each request, by the app or the fast path."""

import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.public.app import Public
from gateway.web import REFUSAL


class Served(NamedTuple):
    """It has no query and no header but `Host`, since those are where credentials travel."""

    client: tuple[str, int] | None
    request: bytes  # the method and the raw path; empty if the request never got that far
    host: bytes
    face: str  # public, proxy, api or other
    status: int
    size: int = 0  # of the body
    age: int | None = None
    seconds: float | None = None  # None for a replay
    refusal: str | None = None


Watch = Callable[[Served], None]


def watched(app: ASGIApp, watch: Watch) -> ASGIApp:
    async def watching(scope: Scope, receive: Receive, send: Send) -> None:
        started, status, size, age = time.monotonic(), 500, 0, None

        async def noting(message: Message) -> None:
            nonlocal status, size, age
            if message["type"] == "http.response.start":
                status, age = message["status"], dict(message.get("headers", ())).get(b"age")
            elif scope["method"] != "HEAD":
                size += len(message.get("body", b""))
            await send(message)

        try:
            await app(scope, receive, noting)
        finally:
            request = b"%s %s" % (scope["method"].encode(), scope["raw_path"])
            host = dict(scope["headers"]).get(b"host", b"")
            outcome = (status, size, age and int(age), time.monotonic() - started)
            watch(
                Served(scope["client"], request, host, _face(scope), *outcome, scope.get(REFUSAL))
            )

    return watching


def _face(scope: Scope) -> str:
    if isinstance(scope.get("route"), Public):
        return "public"
    if scope["raw_path"].startswith((b"/o/", b"/o-")):
        return "proxy"
    return "api" if scope["raw_path"].startswith(b"/api/") else "other"
