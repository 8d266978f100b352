"""What metrics and the access log are told about each request, by the app or the fast path."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import BackendError
from gateway.public.app import Public
from gateway.site.traffic import Tally
from gateway.web import HIT, REFUSAL, Sender, sender_of
from signer import Code

_CLIENT_LEFT = 499  # nginx logs this status too.


@dataclass(slots=True)
class RequestEvent:
    """One answered request, without the query and the headers in which credentials travel."""

    request: bytes  # The method and the raw path, or empty if they never arrived.
    host: bytes
    face: str  # One of public, proxy, api and other.
    status: int
    size: int = 0  # Of the body alone.
    age: int | None = None
    seconds: float | None = None  # None for a replay.
    refusal: str | None = None


Observer = Callable[[RequestEvent, Sender], None]


def watched(app: ASGIApp, watch: Observer | None, tally: Tally | None) -> ASGIApp:
    async def watching(scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.monotonic(), scope["headers"]
        request = b"%s %s" % (scope["method"].encode(), scope["raw_path"])
        served = RequestEvent(request, dict(headers).get(b"host", b""), "other", _CLIENT_LEFT)

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                age = dict(message.get("headers", ())).get(b"age")
                served.status, served.age = message["status"], age and int(age)
            elif scope["method"] != "HEAD":
                served.size += len(message.get("body", b""))
            await send(message)

        try:
            await app(scope, receive, noting)
        except BackendError:  # This happens in mid-body, when the status has gone out.
            scope[REFUSAL] = Code.STORE_FAILED.text
            raise
        finally:
            if tally is not None and (hit := scope.get(HIT)):
                tally.count(hit, 1, served.size)
            if watch:
                served.face, served.refusal = _face(scope), scope.get(REFUSAL)
                served.seconds = time.monotonic() - started
                watch(served, sender_of(scope))

    return watching


def _face(scope: Scope) -> str:
    if isinstance(scope.get("route"), Public):
        return "public"
    if scope["raw_path"].startswith((b"/o/", b"/o-")):
        return "proxy"
    return "api" if scope["raw_path"].startswith(b"/api/") else "other"
