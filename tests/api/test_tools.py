"""MCP, through the official client."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.api import operation
from tests.support.content import DECORATIONS, document, patch_request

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
            *("list_versions", "get_version", "restore_version", "rollback_site", "set_content"),
            *("get_draft", "save_draft", "preview_draft", "publish_draft"),
            *("preview_baseline_patch", "patch_baseline"),
            *("get_protection", "protect_site", "unprotect_site"),
            *("get_retention", "set_retention", "collect_garbage", "purge_versions"),
            *("get_token", "list_members", "add_member", "revoke_member"),
            *("list_previews", "publish_preview", "end_preview", "promote_preview"),
            *("list_files", "diff_files", "read_files"),
            *("get_traffic", "list_traffic"),
            *("get_inventory", "list_inventory", "get_activity", "list_activity"),
        }
        assert tools["publish_site"]["required"] == ["slug", "operation"]
        assert (await use(client, "list_sites"))["error"]["code"] == "UNAUTHORIZED"
        assert (await use(client, "create_token"))["error"]["code"] == "REGISTRATION_CLOSED"
    async with connected(gateway, api.token) as client:
        body = {"files": {"a.md": ""}}
        assert await use(client, "publish_site", slug="a", **body) == (await api.put(body)).json()
        assert (await use(client, "get_site"))["error"]["code"] == "BAD_SLUG"


async def test_each_tool_says_what_it_can_change(gateway):
    async with connected(gateway, "none") as client:
        tools = (await client.list_tools()).tools
    reads, adds, replaces = (True, False, True), (False, False, False), (False, True, True)
    adding = {"create_token", "add_member", "preview_draft", "preview_baseline_patch"}
    for tool in tools:
        is_read = tool.name.startswith(("get_", "list_", "diff_", "read_"))
        hints = tool.annotations
        found = (hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint)
        assert found == (reads if is_read else adds if tool.name in adding else replaces), tool.name
        assert hints.open_world_hint is False


async def test_a_draft_is_published_patched_and_restored_by_tools(gateway, api):
    content = document("Fresh bread") | DECORATIONS
    async with connected(gateway, api.token) as client:
        saved = await use(client, "save_draft", slug="docs", draftContent={}, ifNoneMatch="*")
        await use(client, "save_draft", slug="docs", draftContent=content, ifMatch=saved["etag"])
        first = await use(client, "publish_draft", slug="docs", operation=operation())
        request = patch_request(first["version"])
        patched = (await client.call_tool("patch_baseline", request)).structured_content
        assert (patched["idempotent"], b"counted" in (await api.visit()).content) == (False, False)
        assert (await api.patch(request)).json()["idempotent"]

        refused = await client.call_tool("patch_baseline", request | {"idempotencyKey": "k" * 8})
        assert (refused.is_error, refused.structured_content) == (True, {"error": "stale_version"})
        assert "at version 2" in refused.content[1].text
        await use(client, "restore_version", slug="docs", versionId="1", operation=operation(2))
        listed = await use(client, "list_versions", slug="docs", limit=2)
        assert [each["action"] for each in listed["versions"]] == ["restore", "patch"]


async def test_a_page_of_another_origin_is_refused(gateway):
    reply = await gateway.http.post("/api/v1/mcp", json={}, headers={"origin": "http://a.example"})
    assert (reply.status_code, reply.headers["cache-control"]) == (403, "no-store")


async def test_a_repeated_member_is_refused(gateway, api):
    arguments = {"slug": "docs", "operation": operation(), "files": {"a.md": "private"}}
    arguments["selection"] = {"excludes": ["a"], "again": []}
    call = {"name": "publish_site", "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    reply = await api.call("POST", "/mcp", content=body.replace("again", "excludes"))
    assert (reply.status_code, "'excludes' is given twice" in reply.text) == (400, True)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
async def test_the_content_type_is_ignored(api, content_type):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_sites"}}
    headers = content_type and {"content-type": content_type}
    reply = await api.call("POST", "/mcp", None, headers, content=json.dumps(message))
    assert reply.json()["result"]["structuredContent"]["sites"] == []


@pytest.mark.parametrize("body", [b"{", b"\xff", b"name=list_sites"])
async def test_a_body_that_is_not_json_is_a_parse_error(api, body):
    reply = await api.call("POST", "/mcp", content=body)
    answer = reply.json()
    assert (reply.status_code, answer["id"], answer["error"]["code"]) == (400, None, -32700)
