"""Requests and records that pass between this API and the Worker's own API server."""

import base64
import json
from hashlib import sha256

import pytest

from gateway.emulator.sites import head_for
from gateway.errors import PublishError
from gateway.maintenance.check import Verdict
from gateway.publishing.operations import Request
from gateway.site.records import Operation, cut_to_units
from signer import ABSENT
from tests.support.api import Publisher, fail_head_writes, operation, refusal, tokens_of
from tests.support.content import DECORATIONS, document, patch_request
from tests.support.gateways import running_gateway
from tests.support.maintenance import check_sites, gc, set_layout, verdicts
from tests.support.sites import new_site, publish_flat, write_flat
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

NOTE = {"files": {"index.md": "# Hello"}}
HALF = "Cut \ud83d"  # what JavaScript leaves when it cuts a text inside an emoji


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


async def prepared_elsewhere(gateway, api, title):
    """Stores what another server leaves when it stops before its commit. Returns the request."""
    request = NOTE | {"operation": operation(), "title": title}
    # This is how JavaScript spells it: half an emoji is escaped, and a whole one is not.
    canonical = json.dumps({"body": request, "kind": "publish"}, sort_keys=True, separators=",:")
    digest = sha256(canonical.replace("\\ud83d\\ude00", "😀").encode()).hexdigest()
    terms = {"kind": "publish", "requestDigest": digest}
    intent = {"v": 1, "ownerDigest": api.owner, "slug": "docs", "operation": request["operation"]}
    artifact = await write_flat(new_site(gateway.storage, owner=api.owner), {"index.html": b"x"})
    head = head_for(api.owner, "docs", artifact.digest, 1).model_dump()
    head["site"]["title"] = title
    head["operation"] |= request["operation"] | terms
    for name, record in (("intent", intent | terms), ("prepared", head)):
        key = f"ops/{api.owner}/docs/{request['operation']['id']}/{name}.json"
        await gateway.storage.put(key, json.dumps(record).encode(), condition=ABSENT)
    return request, head


async def send(api, request):
    return await api.call("PUT", "/sites/docs", content=json.dumps(request))


@pytest.mark.parametrize(
    ("title", "shown"), [(HALF, "Cut \ufffd"), ("😀" * 150, "😀" * 150)], ids=["half", "long"]
)
async def test_an_operation_with_a_title_that_we_refuse_is_finished_and_has_its_receipt(
    gateway, api, real_store, title, shown
):
    request, head = await prepared_elsewhere(gateway, api, title)
    assert refusal(await send(api, request | {"operation": operation()})) == (400, "BAD_REQUEST")
    receipt = (await send(api, request)).json()
    assert (receipt["idempotent"], receipt["site"]["title"]) == (False, shown)
    assert (await api.visit()).content == b"x"
    assert json.loads(await get(real_store, f"sites/{api.key8}/docs.json")) == head

    assert (await api.delete(1)).is_success
    assert (await send(api, request)).json() == receipt | {"idempotent": True}
    detailed = await api.call("PUT", "/sites/docs?details=true", content=json.dumps(request))
    assert detailed.json()["details"]["url"] == receipt["site"]["url"]
    call = {"name": "publish_site", "arguments": request | {"slug": "docs"}}
    over_mcp = (await api.mcp({"method": "tools/call", "params": call})).json()["result"]
    assert over_mcp["structuredContent"] == receipt | {"idempotent": True}
    # The Worker's API server replaces a head only if its receipt is exactly that head.
    key = f"ops/{api.owner}/docs/{request['operation']['id']}/receipt.json"
    assert json.loads(await get(real_store, key)) == head


async def test_a_prepared_head_that_a_worker_would_refuse_is_not_finished_for_one(
    gateway, api, real_store
):
    request, _ = await prepared_elsewhere(gateway, api, "😀" * 150)
    await set_layout(real_store, "worker")
    reply = await send(api, request)
    assert (refusal(reply), (await api.visit()).status_code) == ((422, "SITE_TOO_LARGE"), 404)
    assert "site.title" in reply.text


@pytest.mark.parametrize("change", [{"title": HALF}, {"revision": 1.0}], ids=["half", "1.0"])
@pytest.mark.parametrize("version", [1, 2])
async def test_a_head_that_the_worker_serves_works_everywhere(
    gateway, api, real_store, change, version
):
    _, head = await prepared_elsewhere(gateway, api, "")
    head["site"] |= change
    body = json.dumps(head if version == 2 else head["site"]).encode()
    await gateway.storage.put(f"sites/{api.key8}/docs.json", body, condition=ABSENT)
    assert (await api.visit()).content == b"x"
    assert (await api.call("GET", "/sites")).json()["sites"][0]["revision"] == 1
    assert (await api.get()).json()["site"]["revision"] == 1
    assert ((await gc(real_store)).problems, await verdicts(real_store)) == ([], [Verdict.WHOLE])

    decorated = (await api.set_content(1, **DECORATIONS)).json()["version"]
    for action in ("preview", "patch"):
        assert (await api.patch(patch_request(decorated), action)).is_success
    assert (await api.restore(1, 3)).is_success
    assert len(await api.versions()) == 4


async def test_a_token_whose_label_has_half_an_emoji_works(api, real_store):
    record = json.loads(await get(real_store, key := f"tok/{api.owner}"))
    await put(real_store, key, json.dumps(record | {"label": HALF}).encode())
    assert (await api.publish({"index.html": b"x"})).is_success
    assert (await api.versions())[0]["publishedBy"] == "Cut \ufffd"


async def test_check_names_the_member_at_fault_and_gc_goes_on_to_other_sites(api, real_store):
    for slug in ("bad", "good"):
        for revision in range(2):
            await api.publish({"index.html": b"%d" % revision}, revision, slug=slug)
        await api.call("PUT", f"/sites/{slug}/retention", {"last": 1})
    head = json.loads(await get(real_store, key := f"sites/{api.key8}/bad.json"))
    head["operation"]["expectedRevision"] = 0
    await put(real_store, key, json.dumps(head).encode())
    bad, good = await check_sites(real_store)
    assert ("operation.expectedRevision" in bad.reason, good.verdict) == (True, Verdict.WHOLE)
    report = await gc(real_store)
    assert (report.expired_versions, bool(report.problems)) == (1, True)
