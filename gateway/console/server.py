"""The console's socket, and the checks that keep other pages and other users away from it."""

import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.client.output import note, result
from gateway.client.remote import Client
from gateway.console import actions, pages
from gateway.console.visit import Console, Handler
from gateway.errors import CommandError

_STYLESHEET = Path(__file__).with_name("console.css")
_SITE = "/{key8}/{slug}"
# Each path's handler for a GET, and any for a POST.
_ROUTES: dict[str, list[Handler]] = {
    "/": [pages.sites],
    _SITE + "/": [pages.overview],
    _SITE + "/activity": [pages.activity],
    _SITE + "/compare": [pages.compare],
    _SITE + "/versions": [pages.versions],
    _SITE + "/versions/{number:int}/open": [pages.open_version],
    _SITE + "/versions/{number:int}/restore": [actions.confirm_rollback, actions.roll_back],
    _SITE + "/previews": [pages.previews],
    _SITE + "/previews/{name}/promote": [actions.confirm_promotion, actions.promote],
    _SITE + "/previews/{name}/end": [actions.confirm_ending, actions.end_preview],
    _SITE + "/password": [actions.confirm_password, actions.set_password],
    _SITE + "/retention": [actions.confirm_retention, actions.set_retention],
}
_HEADERS = {
    b"content-security-policy": b"default-src 'none'; style-src 'self'; img-src data:; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    b"x-frame-options": b"DENY",
    b"cross-origin-opener-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
}


def run_console(client: Client, port: int, *, open_browser: bool) -> None:
    """Serves until Ctrl-C. It needs credentials at once, but the gateway only for each page."""
    credential = client.secret if client.is_operator() else client.token
    credential()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandError(f"port {port}: {error.strerror}. Choose another with --port") from None
    port, root = listener.getsockname()[1], f"/{secrets.token_hex(16)}"
    # Other users can read a browser's command line, so it gets a path that works only once.
    entrances = [f"/{secrets.token_hex(16)}"] if open_browser else []
    app, origin = console_app(client, root, port, entrances), f"http://127.0.0.1:{port}"
    note(f"The console for {client.url} runs until Ctrl-C. Keep its address to yourself:")
    result(f"{origin}{root}/")
    for path in entrances:  # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=[origin + path], daemon=True).start()
    config = uvicorn.Config(app, ws="none", lifespan="off", log_level="error", proxy_headers=False)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def console_app(client: Client, root: str, port: int, entrances: Iterable[str] = ()) -> ASGIApp:
    console = Console(client, root)
    routes = [
        Route(root + path, partial(console.answer, handler), methods=[method])
        for path, handlers in _ROUTES.items()
        for method, handler in zip(("GET", "POST"), handlers, strict=False)
    ]
    routes.append(Route(f"{root}/console.css", lambda _: FileResponse(_STYLESHEET)))
    return _Guarded(Router(routes), root, port, {*entrances})


@dataclass(frozen=True)
class _Guarded:
    """Passes on only what the user's own tab asks for."""

    app: ASGIApp
    root: str  # the random start of every path
    port: int
    entrances: set[str]  # paths that each lead to `root` once

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS.items()]
            await send(message)

        await (self._own_answer(Request(scope)) or self.app)(scope, receive, with_headers)

    def _own_answer(self, request: Request) -> ASGIApp | None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        port = f":{self.port}".removesuffix(":80")
        if host not in (f"127.0.0.1{port}", f"localhost{port}"):
            return PlainTextResponse("The console answers only at 127.0.0.1.", 403)
        if (path := request.scope["path"]) in self.entrances:
            self.entrances.remove(path)
            return RedirectResponse(f"{self.root}/", 303)
        start = request.scope["raw_path"][: len(self.root)]
        if not secrets.compare_digest(start, self.root.encode()):
            return PlainTextResponse("Use the address that `sitegate console` last printed.", 404)
        # A page that sends no referrer also hides its origin, so the browser has to vouch for it.
        is_vouched = origin == "null" and request.headers.get("sec-fetch-site") == "same-origin"
        is_plain_read = origin is None and request.method in ("GET", "HEAD")
        if not (is_plain_read or is_vouched or origin == f"http://{host}"):
            return PlainTextResponse("The console answers only its own pages.", 403)
        return None
