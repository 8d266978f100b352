"""The API over HTTP: routing, reading bodies, and the one place where errors become statuses."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

from starlette.requests import ClientDisconnect, Request
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway import web
from gateway.api.bodies import NotJson, read_body
from gateway.api.call import Caller, Service
from gateway.api.endpoint import ROOT, Endpoint
from gateway.api.models import Reply, RequestModel, failure_of
from gateway.api.openapi import document
from gateway.api.routes import ENDPOINTS
from gateway.api.routes.uploads import GRANT_PATH, PackStored
from gateway.concurrency import for_trusted, in_thread
from gateway.errors import BackendError, Problem, PublishError

_Handler = Callable[[Request], Awaitable[ASGIApp]]

_UNTIL_ANSWERED = "sitegate.until_answered"
_HINTS = {
    Problem.UNAUTHORIZED: [(b"www-authenticate", b"Bearer")],
    Problem.BUSY: [(b"retry-after", b"1")],
}

log = logging.getLogger(__name__)


class Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        paths: dict[str, dict[str, _Handler]] = {
            "/openapi.json": {"GET": self._describe},
            "/mcp": {"POST": self._mcp},
            GRANT_PATH: {"PUT": self._redeem},
        }
        for endpoint in ENDPOINTS:
            paths.setdefault(endpoint.path, {})[endpoint.method] = partial(self._call, endpoint)
        self._routes = [(compile_path(ROOT + path)[0], methods) for path, methods in paths.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for_trusted.set(False)  # until a token shows otherwise
        with suppress(ClientDisconnect), ExitStack() as scope[_UNTIL_ANSWERED]:
            try:
                response = await self._route(Request(scope, receive))
            except BackendError as error:
                response = _failure(PublishError(error.problem, str(error)))
            except PublishError as error:
                response = _failure(error, *_HINTS.get(error.problem, ()))
            await response(scope, receive, partial(_send_in_pieces, send))

    async def _route(self, request: Request) -> ASGIApp:
        # No name in a path needs escaping, so one that has an escape is refused as it was sent.
        path = request.scope["raw_path"].decode("latin-1")
        for pattern, methods in self._routes:
            if match := pattern.match(path):
                request.scope["path_params"] = match.groupdict()
                if handler := methods.get("GET" if request.method == "HEAD" else request.method):
                    return await handler(request)
                allowed = ", ".join(methods)
                error = PublishError(Problem.METHOD_NOT_ALLOWED, f"This route takes {allowed}")
                return _failure(error, (b"allow", allowed.encode()))
        raise PublishError(Problem.NOT_FOUND, f"No such route: see {ROOT}/openapi.json")

    async def _call(self, endpoint: Endpoint, request: Request) -> ASGIApp:
        caller, params = self._caller(request), _params(request, endpoint.params)
        read = partial(read_body, request, caller, endpoint.limits, endpoint.body or RequestModel)
        reply = await endpoint.answer(caller, params, read)
        return _encoded(reply.status, reply)

    async def _redeem(self, request: Request) -> ASGIApp:
        grant, size = request.path_params["grant"], web.declared_length(request.scope)
        await self._service.grants.redeem(grant, size, request.stream())
        return _encoded(200, PackStored())

    async def _describe(self, _: Request) -> ASGIApp:
        return _json(200, await in_thread(document))

    async def _mcp(self, request: Request) -> ASGIApp:
        # The SDK takes a second and tens of megabytes to import, which most workers never need.
        tools = await in_thread(import_module, "gateway.api.tools")
        caller = self._caller(request)
        try:
            message = await read_body(request, caller, tools.MESSAGE)
        except NotJson as error:
            return _json(400, tools.parse_error(str(error)))
        return partial(tools.serve, caller, *await in_thread(tools.take_apart, message))

    def _caller(self, request: Request) -> Caller:
        return Caller.of(request, self._service, request.scope[_UNTIL_ANSWERED])


async def _send_in_pieces(send: Send, message: Message) -> None:
    """Waits on a client that does not read, so that its request still counts against its share."""
    body = message.get("body", b"")
    while len(body) > web.SMALL_BODY_BYTES:
        piece, body = bytes(body[: web.SMALL_BODY_BYTES]), memoryview(body)[web.SMALL_BODY_BYTES :]
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({**message, "body": bytes(body)} if body else message)


def _params(request: Request, model: type[RequestModel]) -> dict[str, str]:
    found = {}
    for name in (field.alias or "" for field in model.model_fields.values()):
        if header := model.in_headers.get(name):
            values = request.headers.getlist(header)
        else:
            values = request.query_params.getlist(name)[-1:]
        if values:
            found[name] = ", ".join(values)
    return found | request.path_params


def _encoded(status: int, reply: Reply, *headers: tuple[bytes, bytes]) -> web.Response:
    own = ((name.encode(), value.encode()) for name, value in reply.headers().items())
    return _json(status, reply.encode(), *own, *headers)


def _failure(error: PublishError, *headers: tuple[bytes, bytes]) -> ASGIApp:
    if error.problem.status == 502:
        log.error("%s: %s", error.code, error)
    reply = _encoded(error.problem.status, failure_of(error), *headers)
    reply.refusal = error.code
    return reply


def _json(status: int, body: bytes, *headers: tuple[bytes, bytes]) -> web.Response:
    return web.response_with(status, b"application/json", body, web.NO_STORE, *headers)
