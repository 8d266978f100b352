"""Requests and records that pass between this API and the Worker's own API server."""

import base64
import json

import pytest

from gateway.errors import PublishError
from gateway.publishing.operations import Request
from gateway.site.records import Operation, cut_to_units
from tests.support.api import Publisher, fail_head_writes, operation, refusal, tokens_of
from tests.support.content import document
from tests.support.gateways import running_gateway
from tests.support.sites import new_site, publish_flat
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

NOTE = {"files": {"index.md": "# Hello"}}


def test_text_is_cut_between_characters():
    assert [cut_to_units("a😀b", units) for units in range(5)] == ["", "a", "a", "a😀", "a😀b"]


async def test_a_label_is_limited_in_utf16_units(tmp_path, store, clock):
    async with running_gateway(tmp_path / "open", store, clock, open_registration=True) as gateway:
        assert (await gateway.http.post("/api/v1/tokens", json={"label": "😀" * 40})).is_success
        refused = await gateway.http.post("/api/v1/tokens", json={"label": "😀" * 41})
    assert refusal(refused) == (400, "BAD_REQUEST")


async def test_records_with_more_units_than_that_still_open(gateway, real_store):
    api = Publisher(gateway.http, await tokens_of(gateway.storage).mint("😀" * 80, trusted=True))
    assert (await api.publish({"index.html": b"live"}, title="😀" * 100)).is_success
    key = f"sites/{api.key8}/docs.json"
    head = json.loads(await get(real_store, key))
    head["site"]["title"] = "😀" * 200
    await put(real_store, key, json.dumps(head).encode())
    assert (await api.get()).json()["site"]["title"] == "😀" * 200
    assert (await api.visit()).content == b"live"


async def test_every_spelling_of_base64_gives_the_same_site(api):
    image = bytes(range(256))
    plain = base64.b64encode(image).decode()
    wrapped = base64.encodebytes(image).decode().replace("\n", "\r\n")
    spellings = [plain, plain.rstrip("="), wrapped, base64.urlsafe_b64encode(image).decode()]
    digests = set()
    for revision, text in enumerate(spellings):
        files = {"index.md": "![](a.png)", "a.png": {"base64": text}}
        reply = await api.put({"operation": operation(revision), "files": files})
        digests.add(reply.json()["site"]["digest"])
    assert (len(set(spellings)), len(digests)) == (4, 1)


async def test_empty_repository_scopes_and_whole_floats_are_accepted(api):
    request = NOTE | {"operation": operation(0.0), "selection": {"repositoryScopes": []}}
    assert (await api.put(request)).status_code == 201
    request["operation"]["expectedRevision"] = 0
    assert (await api.put(request)).json()["idempotent"]
    assert (await api.delete(1.0)).json()["revision"] == 2


async def test_a_title_that_no_request_gave_is_cut_to_fit_the_head(api):
    await api.save_draft(document("Hello") | {"siteTitle": "😀" * 150})
    assert (await api.publish_draft()).is_success
    assert (await api.get()).json()["site"]["title"] == "😀" * 100


async def test_the_retry_of_a_body_that_only_the_other_server_accepts(gateway, api, store):
    request = NOTE | {"operation": operation(), "selection": {"repositoryScopes": ["a"]}}
    site = new_site(gateway.storage, owner=api.owner)
    theirs = Request(Operation.from_wire(request["operation"]), request)
    assert refusal(await api.put(request)) == (400, "BAD_SELECTION")
    store.before = fail_head_writes
    with pytest.raises(PublishError):
        await publish_flat(site, {"index.html": b"theirs"}, request=theirs)
    store.before = nothing
    assert (await api.put(request)).json()["idempotent"] is False
    assert (await api.visit()).content == b"theirs"
    await api.delete(1)

    store.calls.clear()
    receipt = (await api.get(operation=request["operation"]["id"])).json()
    assert ((await api.put(request)).json(), receipt["idempotent"]) == (receipt, True)
    call = {"name": "publish_site", "arguments": request | {"slug": "docs"}}
    over_mcp = await api.mcp({"method": "tools/call", "params": call})
    assert over_mcp.json()["result"]["structuredContent"] == receipt
    assert refusal(await api.put(request | {"title": "Another"})) == (400, "BAD_SELECTION")
    assert store.changes() == []

    store.before = lambda _, key: fail() if key.startswith("ops/") else nothing()
    assert refusal(await api.put(request)) == (502, "STORAGE_UNAVAILABLE")
