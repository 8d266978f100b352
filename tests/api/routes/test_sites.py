"""The promises of the hosted-operation contract."""

import asyncio
import hashlib
import itertools
import json

import httpx
import pytest
import rfc8785

from gateway.app import open_api, open_gateway
from tests.support.api import CONTRACT, Publisher, fail_head_writes, operation, refusal, site_of
from tests.support.gateways import settings_for
from tests.support.listening import listening
from tests.support.processes import sitegate
from tests.support.sites import publish_flat
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

ONE, TWO = {"index.html": b"one"}, {"index.html": b"two"}


async def absence(api):
    reply = await api.get()
    assert refusal(reply) == (404, "NOT_FOUND")
    return {name: reply.json()[name] for name in ("contract", "revision", "deleted")}


async def test_a_publication_answers_with_its_receipt(api, gateway):
    request = {"operation": operation(), "files": {"index.md": "# Handbook\n"}, "title": "Book"}
    reply = await api.put(request)
    canonical = rfc8785.dumps({"kind": "publish", "body": request})
    receipt, site = reply.json(), reply.json()["site"]
    assert (reply.status_code, reply.headers["cache-control"]) == (201, "no-store")
    assert receipt == {
        "ok": True,
        "contract": CONTRACT,
        "operation": request["operation"]
        | {
            "kind": "publish",
            "requestDigest": hashlib.sha256(canonical).hexdigest(),
            "revision": 1,
            "status": "committed",
        },
        "idempotent": False,
        "site": {name: site[name] for name in ("digest", "sourceDigest", "files", "bytes")}
        | dict.fromkeys(("createdAt", "updatedAt"), site["createdAt"])
        | {"slug": "docs", "key8": api.key8, "url": f"{gateway.url}/p/{api.key8}/docs/"}
        | {"revision": 1, "notes": 1, "skippedAssets": 0, "title": "Book"},
    }
    assert (await api.get()).json() == {"ok": True, "contract": CONTRACT, "site": site}
    assert "Handbook" in (await api.visit()).text
    assert (await api.visit("manifest.json")).json()["format"] == "hraness.wordcell.site.v1"


async def test_a_revision_is_read_before_during_and_after_a_sites_life(api):
    assert await absence(api) == {"contract": CONTRACT, "revision": 0, "deleted": False}
    await api.publish(ONE)
    deleted = (await api.delete(1)).json()
    assert (deleted["deleted"], deleted["revision"]) == ("docs", 2)
    assert (deleted["operation"]["kind"], "site" in deleted) == ("delete", False)
    assert await absence(api) == {"contract": CONTRACT, "revision": 2, "deleted": True}
    assert refusal(await api.publish(TWO, 0)) == (409, "REVISION_CONFLICT")
    reused = await api.publish(TWO, 2)
    assert (reused.status_code, reused.json()["site"]["revision"]) == (200, 3)


async def test_the_same_bytes_still_advance_the_revision(api):
    first, second = [(await api.publish(ONE, n)).json()["site"] for n in (0, 1)]
    assert (second["digest"], second["revision"]) == (first["digest"], 2)


async def test_an_exact_retry_after_later_publications_writes_nothing(stranger, store):
    request = {"operation": operation(), "files": {"a.md": "a", "b.md": "b"}}
    original = (await stranger.put(request)).json() | {"idempotent": True}
    await stranger.delete(1)
    await stranger.put({"operation": operation(2), "files": {"a.md": "later"}})
    store.calls.clear()
    retry = await stranger.put(
        {"files": {"b.md": "b", "a.md": "a"}, "operation": request["operation"]}
    )
    assert (retry.status_code, retry.json()) == (200, original)
    assert (await stranger.get(operation=request["operation"]["id"])).json() == original
    assert store.changes() == []


async def test_any_other_request_under_a_used_id_is_refused(api):
    request = {"operation": operation(), "files": {"a.md": "a"}}
    await api.put(request)
    later = request["operation"] | {"expectedRevision": 1}
    for change in ({"files": {"a.md": "b"}}, {"operation": later}, {"noindex": False}):
        assert refusal(await api.put(request | change)) == (409, "OPERATION_ID_REUSED")
    deletion = await api.call("DELETE", "/sites/docs", {"operation": request["operation"]})
    assert refusal(deletion) == (409, "OPERATION_ID_REUSED")


async def test_of_concurrent_writers_exactly_one_replaces_a_revision(api):
    requests = [await api.staged({"index.html": b"%d" % number}) for number in range(6)]
    replies = await asyncio.gather(*map(api.put, requests))
    (winner,) = [number for number, reply in enumerate(replies) if reply.is_success]
    del replies[winner]
    assert set(map(refusal, replies)) == {(409, "REVISION_CONFLICT")}
    assert (await api.visit()).content == b"%d" % winner


async def test_reconciling_tells_the_states_apart_and_changes_nothing(api, store):
    async def look():
        store.calls.clear()
        reply = await api.get(operation=stuck["id"])
        assert (reply.status_code, store.changes()) == (200, [])
        return reply.json()

    request = await api.staged(ONE)
    stuck, envelope = request["operation"], {"ok": True, "contract": CONTRACT}
    assert await look() == envelope | {"operation": {"id": stuck["id"], "status": "unknown"}}
    store.before = fail_head_writes
    assert refusal(await api.put(request)) == (502, "OPERATION_UNCERTAIN")
    store.before = nothing
    digest = hashlib.sha256(rfc8785.dumps({"kind": "publish", "body": request})).hexdigest()
    intent = stuck | {"kind": "publish", "requestDigest": digest}
    pending = {"operation": intent | {"status": "pending"}, "currentRevision": 0}
    assert await look() == envelope | pending
    await api.publish(TWO)
    conflict = {"operation": intent | {"status": "conflict"}, "currentRevision": 1}
    assert await look() == envelope | conflict
    assert refusal(await api.get(operation=stuck["id"].upper())) == (400, "BAD_OPERATION")


async def test_a_prepared_operation_resumes_after_its_upload_has_expired(stranger, store):
    upload = await stranger.upload(b"picture")
    files = {"index.md": "![](a.png)", "a.png": {"upload": upload["id"]}}
    request, store.before = {"operation": operation(), "files": files}, fail_head_writes
    assert refusal(await stranger.put(request)) == (502, "OPERATION_UNCERTAIN")
    store.before = nothing
    await store.delete(f"up/{stranger.key8}/{upload['id']}")
    store.calls.clear()
    assert (await stranger.put(request)).status_code == 200
    assert store.changes() == [("write", f"sites/{stranger.key8}/docs.json")]
    asset = await stranger.visit(f"assets/{hashlib.sha256(b'picture').hexdigest()[:16]}.png")
    assert (asset.content, asset.headers["content-type"]) == (b"picture", "image/png")
    unprepared = await stranger.put(request | {"operation": operation(1)})
    assert refusal(unprepared) == (400, "UPLOAD_MISSING")
    assert "a.png" in unprepared.text


async def test_an_upload_is_written_once_within_its_size_for_its_own_namespace(api, stranger):
    upload = await api.upload(b"first")
    assert (upload["method"], upload["maxBytes"], upload["expiresInSeconds"]) == ("PUT", 5, 900)
    assert (await api.http.put(upload["url"], content=b"other")).status_code == 412
    assert (await api.http.put(upload["url"], content=b"longer")).status_code == 413
    theft = {"operation": operation(), "files": {"a.md": {"upload": upload["id"]}}}
    assert refusal(await stranger.put(theft)) == (400, "UPLOAD_MISSING")


async def test_two_new_slugs_racing_for_the_fiftieth_slot(api, store):
    await asyncio.gather(*(api.delete(0, f"gone-{number}") for number in range(4)))
    for number in range(4, 48):
        await api.delete(0, f"gone-{number}")
    request, _, _ = [await api.staged(ONE, slug=slug) for slug in ("interrupted", "a", "b")]
    store.before = fail_head_writes
    await api.put(request, "interrupted")
    store.before = nothing
    replies = await asyncio.gather(api.put(request, "a"), api.put(request, "b"))
    assert [refusal(reply) for reply in replies if reply.is_error] == [(409, "SITE_LIMIT")]
    assert (await api.publish(ONE, 1, slug="gone-7")).is_success


async def test_a_v1_record_is_read_and_migrates_on_its_first_write(api, real_store):
    site = (await api.publish(ONE, slug="other")).json()["site"]
    legacy = {name: site[name] for name in site.keys() - {"url", "skippedAssets"}}
    legacy |= {"slug": "docs", "revision": 7}
    key = f"sites/{api.key8}/docs.json"
    await put(real_store, key, json.dumps(legacy | {"v": 1}).encode())
    assert (await api.get()).json()["site"] == legacy | {
        "url": site["url"].replace("other", "docs")
    }
    migrated = (await api.publish(TWO, 7)).json()["site"]
    assert (migrated["revision"], migrated["createdAt"]) == (8, legacy["createdAt"])
    head = json.loads(await get(real_store, key))
    assert (head["v"], head["ownerDigest"]) == (2, api.owner)


async def test_a_tombstone_hides_an_old_pointer_and_shared_bytes_stay(api, gateway):
    digest = (await publish_flat(site_of(gateway, api, "twin"), ONE)).head.site.digest
    await gateway.storage.put(f"m/{api.key8}/docs", json.dumps({"digest": digest}).encode())
    assert (await api.visit()).content == b"one"
    await api.publish(ONE)
    await api.delete(1)
    assert (await api.visit()).status_code == 404
    assert (await api.visit(slug="twin")).content == b"one"


async def test_a_head_binds_the_whole_token_digest(api, real_store):
    await api.publish(ONE)
    key, twin = f"sites/{api.key8}/docs.json", api.key8 + "0" * 56
    await put(
        real_store, key, (await get(real_store, key)).replace(api.owner.encode(), twin.encode())
    )
    assert refusal(await api.delete(1)) == refusal(await api.get()) == (403, "SITE_OWNER_CONFLICT")


async def test_colliding_legacy_tokens_fail_closed(gateway, real_store):
    api = Publisher(gateway.http, "wc_pub_" + "1" * 48)
    record = {"v": 1, "key8": api.key8, "label": None, "createdAt": "2026-01-01T00:00:00.000Z"}
    await put(real_store, f"tok/{api.owner}", json.dumps(record).encode())
    assert refusal(await api.get()) == (404, "NOT_FOUND")
    assert refusal(await api.call("POST", "/sites/docs/artifacts")) == (403, "MARKDOWN_ONLY")
    await put(real_store, f"tok/{api.key8}{'f' * 56}", json.dumps(record).encode())
    assert refusal(await api.get()) == (401, "UNAUTHORIZED")


@pytest.mark.parametrize(("header", "status"), [(b"etag", 200), (b"x-object-etag", 502)])
async def test_only_the_objects_own_identity_is_relied_on(api, store, tmp_path, header, status):
    async def weakening(scope, receive, send):
        async def weaken(message):
            if message["type"] == "http.response.start":
                weak = [(n, b"W/" + v if n == header else v) for n, v in message["headers"]]
                message = message | {"headers": weak}
            await send(message)

        await inner.app(scope, receive, weaken)

    await api.publish(ONE)
    request = await api.staged(TWO, 1)
    async with (
        open_gateway(settings_for(tmp_path / "data"), store) as inner,
        listening(weakening) as behind,
        open_api(settings_for(tmp_path), behind) as alone,
        listening(alone.app) as url,
        httpx.AsyncClient(base_url=url, verify=False) as http,
    ):
        assert (await Publisher(http, api.token).put(request)).status_code == status
    assert (await api.visit()).content == (b"two" if status == 200 else b"one")


@pytest.mark.parametrize("path", ["/sites", "/sites/docs", "/sites/new", "/sites/docs?operation="])
async def test_no_storage_failure_is_reported_as_absent_or_unknown(api, store, path):
    first = (await api.publish(ONE)).json()["operation"]["id"]
    await api.publish(TWO, 1)
    path += first if path.endswith("=") else ""
    store.calls.clear()
    answer = (await api.call("GET", path)).json()
    count = len(store.calls)
    assert count >= 4
    for nth in range(count):
        calls = itertools.count(-nth)
        store.before = lambda *_, calls=calls: nothing() if next(calls) else fail()
        reply = await api.call("GET", path)  # What was only read ahead is read again.
        assert reply.json() == answer or refusal(reply) == (502, "STORAGE_UNAVAILABLE")


async def test_the_list_has_the_live_sites_by_slug(api, stranger):
    sites = {slug: (await api.publish(ONE, slug=slug)).json()["site"] for slug in ("b", "a-b", "a")}
    await api.delete(1, "b")
    members = ("slug", "url", "digest", "revision", "notes", "bytes", "updatedAt")

    def row(slug):
        site, own = sites[slug], f"http://{slug}--{api.key8}.localhost:{api.http.base_url.port}/"
        addresses = {"ownUrl": own, "workingUrl": site["url"], "addressWarning": None}
        return {name: site[name] for name in members} | addresses

    assert (await api.call("GET", "/sites")).json() == {
        "ok": True,
        "contract": CONTRACT,
        "sites": [row("a"), row("a-b")],
        "truncated": False,
    }
    assert (await stranger.call("GET", "/sites")).json()["sites"] == []


@pytest.mark.parametrize(
    ("head", "reason"),
    [(b"{", "Expecting"), (b'{"v": 2}', "slug"), (bytes(20_000), "over")],
    ids=["json", "schema", "size"],
)
async def test_a_damaged_site_is_marked_and_spares_the_others(api, real_store, head, reason):
    for slug in "abc":
        await api.publish(ONE, slug=slug)
    a, b, c = (await api.call("GET", "/sites")).json()["sites"]
    await put(real_store, f"sites/{api.key8}/b.json", head)
    rows = (await api.call("GET", "/sites")).json()["sites"]
    assert reason in rows[1].pop("damaged")
    assert rows == [a, {"slug": "b", "url": b["url"]}, c]


async def test_the_command_lists_a_damaged_site_and_says_why(gateway, api, real_store):
    await api.publish(ONE)
    await put(real_store, f"sites/{api.key8}/bad.json", b"{}")
    env = {"SITEGATE_URL": gateway.url, "SITEGATE_TOKEN": api.token}
    listed = await asyncio.to_thread(sitegate, "sites", env=env)
    rows = [line.split()[:2] for line in listed.stdout.splitlines()[1:]]
    assert (listed.returncode, rows) == (0, [["bad", "-"], ["docs", "1"]])
    assert "bad is damaged" in listed.stderr


async def test_a_failing_store_is_not_taken_for_a_damaged_site(api, store):
    await api.publish(ONE)
    store.before = lambda _, key: fail() if key.endswith("/docs.json") else nothing()
    assert refusal(await api.call("GET", "/sites")) == (502, "STORAGE_UNAVAILABLE")
