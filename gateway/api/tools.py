"""The endpoints as MCP tools. A tool's arguments are a route's parameters beside its body."""

import json
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from gateway.api.bodies import DRAFT, SMALL
from gateway.api.call import Caller
from gateway.api.endpoint import Endpoint
from gateway.api.models import VERSION, BareFailure, Failure, Reply, RequestModel, failure_of
from gateway.api.routes import ENDPOINTS
from gateway.errors import Problem, PublishError
from gateway.web import SMALL_BODY_BYTES, replaying

MESSAGE = DRAFT._replace(size=DRAFT.size + SMALL.size)  # no tool takes more than a draft


def _tool(name: str, endpoint: Endpoint) -> types.Tool:
    params = endpoint.params.model_json_schema()
    body = (endpoint.body or RequestModel).model_json_schema()
    required = [endpoint.contract.slug_member] if endpoint.contract else params.get("required", [])
    schema = body | {
        "title": name,
        "properties": params["properties"] | body["properties"],
        "required": required + body.get("required", []),
    }
    only_reads = endpoint.scope == "sites:read"
    hints = types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=not (only_reads or endpoint.only_adds),
        idempotent_hint=not endpoint.only_adds,
        open_world_hint=False,
    )
    return types.Tool(
        name=name, description=endpoint.description, input_schema=schema, annotations=hints
    )


_BY_NAME = {endpoint.tool: endpoint for endpoint in ENDPOINTS if endpoint.tool}
_TOOLS = [_tool(name, endpoint) for name, endpoint in _BY_NAME.items()]


def parse_error(message: str) -> bytes:
    error = {"code": types.PARSE_ERROR, "message": message}
    return json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode()


def take_apart(message: Any) -> tuple[bytes, dict[str, Any]]:
    """Returns a message without its tool's arguments, and those.

    The SDK parses and validates on the event loop, and collects every error, so it gets only the
    former, which must be small.
    """
    arguments: dict[str, Any] = {}
    match message:
        case {"params": {"arguments": dict(arguments)} as params}:
            params["arguments"] = {}
    if excess := SMALL.shape.excess(message):
        raise PublishError(Problem.BAD_REQUEST, f"Its arguments aside, the message {excess}")
    if len(envelope := json.dumps(message).encode()) > SMALL_BODY_BYTES:
        reason = f"Its arguments aside, the message is over {SMALL_BODY_BYTES:,} bytes"
        raise PublishError(Problem.TOO_LARGE, reason)
    return envelope, arguments


async def serve(
    caller: Caller,
    envelope: bytes,
    arguments: dict[str, Any],
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """Answers one MCP request, with a server of its own that knows the caller."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=_TOOLS)

    async def call_tool(
        _: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if call.name not in _BY_NAME:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name[:80]!r}")
        try:
            reply = await _answer(_BY_NAME[call.name], caller, arguments)
        except PublishError as error:
            reply = failure_of(error)
        text = reply.model_dump_json()
        texts = [text, reply.detail] if isinstance(reply, BareFailure) else [text]
        return types.CallToolResult(
            content=[types.TextContent(text=each) for each in texts],
            structured_content=json.loads(text),
            is_error=isinstance(reply, Failure | BareFailure),
        )

    scope = {**scope}
    # As over REST, the client's own content type is ignored, so that `curl -d` works.
    MutableHeaders(scope=scope).update(
        {"content-length": str(len(envelope)), "content-type": "application/json"}
    )

    async def send_uncached(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message)["cache-control"] = "no-store"
        await send(message)

    manager = StreamableHTTPSessionManager(
        Server("sitegate", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool),
        stateless=True,
        json_response=True,
        # The server may be reached by any name. A page that rebinds its own shows in `Origin`.
        security_settings=TransportSecuritySettings(
            validate_host=False, allowed_origins=[caller.origin]
        ),
    )
    receive = replaying([{"type": "http.request", "body": envelope}], receive)
    async with manager.run():
        await manager.handle_request(scope, receive, send_uncached)


async def _answer(endpoint: Endpoint, caller: Caller, arguments: dict[str, Any]) -> Reply:
    if endpoint.contract:
        arguments = {"slug": arguments.get(endpoint.contract.slug_member)} | arguments
    names = {field.alias for field in endpoint.params.model_fields.values()}
    params = {
        name: value for name, value in arguments.items() if name in names or not endpoint.body
    }

    async def read_body() -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in params}

    return await endpoint.answer(caller, params, read_body)
