"""MCP, through the official client."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.api import operation

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def connected(gateway, token, mode="auto"):
    headers = {"authorization": f"Bearer {token}", "host": "sites.example"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http:
        transport = streamable_http_client(f"{gateway.url}/api/v1/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error is not result.structured_content["ok"]
    return result.structured_content


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_publishes_reconciles_and_deletes(gateway, api, mode):
    # Past the SDK's own cap on a body.
    request = {"operation": operation(), "files": {"index.md": "# Hi", "a.txt": "a" * (2**22 - 4)}}
    async with connected(gateway, api.token, mode) as client:
        assert (await use(client, "get_site", slug="docs"))["revision"] == 0
        receipt = await use(client, "publish_site", slug="docs", **request)
        assert "Hi" in (await api.visit()).text
        replayed = receipt | {"idempotent": True}
        assert (await api.put(request)).json() == replayed
        assert await use(client, "list_sites") == (await api.call("GET", "/sites")).json()
        deleted = await use(client, "delete_site", slug="docs", operation=operation(1))
        assert (deleted["deleted"], (await api.visit()).status_code) == ("docs", 404)
        operation_id = request["operation"]["id"]
        assert await use(client, "get_site", slug="docs", operation=operation_id) == replayed


async def test_tools_are_listed_without_a_token_and_refuse_as_rest_does(gateway, api):
    async with connected(gateway, "none") as client:
        tools = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        assert set(tools) == {
            "create_token",
            "publish_site",
            "list_sites",
            "get_site",
            "get_addresses",
            "delete_site",
        }
        assert tools["publish_site"]["required"] == ["slug", "operation"]
        assert (await use(client, "list_sites"))["error"]["code"] == "UNAUTHORIZED"
        assert (await use(client, "create_token"))["error"]["code"] == "REGISTRATION_CLOSED"
    async with connected(gateway, api.token) as client:
        body = {"files": {"a.md": ""}}
        assert await use(client, "publish_site", slug="a", **body) == (await api.put(body)).json()
        assert (await use(client, "get_site"))["error"]["code"] == "BAD_SLUG"


async def test_a_page_of_another_origin_is_refused(gateway):
    reply = await gateway.http.post("/api/v1/mcp", json={}, headers={"origin": "http://a.example"})
    assert (reply.status_code, reply.headers["cache-control"]) == (403, "no-store")
