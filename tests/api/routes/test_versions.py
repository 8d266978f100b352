"""The list of versions, restoring one, and what a publication keeps of the one before."""

import hashlib
import json

import pytest

from gateway.site.keys import LAYOUT
from tests.support.api import (
    Publisher,
    counter_key,
    fail_head_writes,
    operation,
    refusal,
    served_files,
    site_of,
)
from tests.support.content import COUNTER, DECORATIONS, ROUND, page
from tests.support.maintenance import keys_under
from tests.support.sites import publish_flat
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

EMPTY = hashlib.sha256().hexdigest()


def numbers(versions):
    return [version["versionNumber"] for version in versions]


async def publish_as_another_server(gateway, api, real_store, text):
    """The shared protocol and nothing else: no manifest, version record or note of history."""
    site = site_of(gateway, api)
    state = await site.state()
    await publish_flat(site, {"index.html": page(text)})
    await real_store.delete(f"history/{api.owner}/docs/{state.revision}.json")


async def test_only_commits_are_listed_newest_first_and_in_pages(api, store):
    ids = [(await api.publish({"a": b"%d" % n}, n)).json()["operation"]["id"] for n in range(3)]
    loser, store.before = await api.staged({"a": b"lost"}, 3), fail_head_writes
    await api.put(loser)
    store.before = nothing
    await api.delete(3)
    assert not any(version["active"] for version in await api.versions())
    await api.publish({"a": b"again"}, 4)

    listed = await api.versions()
    assert (numbers(listed), [each["id"] for each in listed[1:]]) == ([5, 3, 2, 1], ids[::-1])
    assert [each["active"] for each in listed] == [True, False, False, False]
    pages = [await api.call("GET", f"/sites/docs/versions?limit=2{q}") for q in ("", "&before=3")]
    assert [(numbers(p.json()["versions"]), p.json()["nextBefore"]) for p in pages] == [
        ([5, 3], 3),
        ([2, 1], None),
    ]
    for name in (loser["operation"]["id"], 4, 6, "nothing"):
        assert (await api.version(name))["error"]["code"] == "NOT_FOUND"
    assert (await api.version(ids[1]))["version"] == (await api.version(2))["version"]


async def test_a_page_costs_the_same_however_long_the_history(api, store):
    async def calls_after(revisions):
        for revision in revisions:
            await api.restore(1, revision)
        store.calls.clear()
        assert len(await api.versions(limit=3)) == 3
        # Past the Worker's limits, the layout is asked for once more.
        return sum(key != LAYOUT for _, key in store.calls)

    await api.publish({"a": b""})
    assert await calls_after(range(1, 6)) == await calls_after(range(6, 40))


async def test_a_failing_store_is_not_an_empty_history(api, store):
    await api.publish({"a": b"1"})
    await api.publish({"a": b"2"}, 1)
    for area in ("history/", "ops/", "version/"):
        store.before = lambda _, key, area=area: fail() if key.startswith(area) else nothing()
        for path in ("/sites/docs/versions", "/sites/docs/versions/1"):
            assert refusal(await api.call("GET", path)) == (502, "STORAGE_UNAVAILABLE")


async def test_a_restore_brings_back_the_bytes_and_the_content_also_after_a_delete(api):
    first = (await api.publish({"index.html": page("one")}, title="One", **DECORATIONS)).json()
    served = (await api.visit()).content
    await api.publish({"index.html": page("two")}, 1, codeSnippets=[])
    await api.delete(2)
    assert refusal(await api.restore(1, 2)) == (409, "REVISION_CONFLICT")
    restored = (await api.restore(first["operation"]["id"], 3)).json()
    assert (restored["site"]["revision"], restored["site"]["title"]) == (4, "One")
    assert restored["version"]["label"] == "Restore of version 1"
    assert (await api.visit()).content == served
    assert (await api.version(4))["version"]["snapshot"] == DECORATIONS


async def test_one_operation_id_cannot_stand_for_two_actions(api):
    await api.publish({"index.html": page("one")})
    await api.publish({"index.html": page("two")}, 1)
    await api.save_draft({})
    request = {"operation": operation(2)}
    for idempotent in (False, True):
        reply = await api.call("POST", "/sites/docs/versions/1/restore", request)
        assert reply.json()["idempotent"] is idempotent
    for route in ("versions/2/restore", "draft/publish"):
        reply = await api.call("POST", f"/sites/docs/{route}", request)
        assert refusal(reply) == (409, "OPERATION_ID_REUSED")


async def test_a_restore_writes_no_file_and_costs_the_same_for_any_size(api, real_store, store):
    async def calls_to_restore(count, slug):
        files = {f"{number}.txt": b"" for number in range(count)}
        await api.publish(files, slug=slug)
        await api.delete(1, slug)
        store.calls.clear()
        reply = await api.call(
            "POST", f"/sites/{slug}/versions/1/restore", {"operation": operation(2)}
        )
        assert reply.json()["site"]["files"] == count
        assert {key.partition("/")[0] for _, key in store.changes()}.isdisjoint({"s", "pack"})
        return len(store.calls)

    assert await calls_to_restore(10, "small") == await calls_to_restore(10_000, "large")


@pytest.mark.parametrize("lost", ["s/", "pack/", "index/"])
async def test_a_version_that_lacks_anything_is_not_made_live(gateway, api, real_store, lost):
    files = {"index.html": b"one", "other.html": b"other"}
    await (publish_flat(site_of(gateway, api), files) if lost == "s/" else api.publish(files))
    [key] = await real_store.keys(lost + api.key8, 1)
    if lost == "pack/":
        [extent] = (await served_files(gateway, api))["other.html"].extents
        key = f"pack/{api.key8}/docs/{extent.pack}"
    await api.publish({"index.html": b"two"}, 1)
    await real_store.delete(key)
    assert refusal(await api.restore(1, 2)) == (502, "STORAGE_INVALID")
    assert (await api.visit()).content == b"two"


async def test_another_servers_publications_are_versions_too(gateway, api, real_store):
    await api.publish({"index.html": page("ours")}, **DECORATIONS)
    for text in ("theirs", "theirs again"):
        await publish_as_another_server(gateway, api, real_store, text)
    assert numbers(await api.versions()) == [3, 2, 1]
    assert (await api.version(3))["version"]["snapshot"] == {}
    await api.restore(2, 3)
    assert (await api.visit()).content == page("theirs")
    await api.set_content(4, codeSnippets=[COUNTER])
    assert b"counted" in (await api.visit()).content
    await api.set_content(5, codeSnippets=[])
    assert (await api.visit()).content == page("theirs")
    assert numbers(await api.versions()) == [6, 5, 4, 3, 2, 1]


async def test_a_v1_record_stays_restorable_once_it_is_replaced(gateway, api, real_store):
    await publish_flat(site_of(gateway, api), {"index.html": b"legacy"})
    key = f"sites/{api.key8}/docs.json"
    record = json.loads(await get(real_store, key))["site"] | {"revision": 7}
    await put(real_store, key, json.dumps(record).encode())
    assert [(each["id"], each["active"]) for each in await api.versions()] == [("7", True)]
    await api.publish({"index.html": b"new"}, 7)
    assert numbers(await api.versions()) == [8, 7]
    await publish_as_another_server(gateway, api, real_store, "theirs")
    assert numbers(await api.versions()) == [9, 8, 7]
    await api.restore(7, 9)
    assert (await api.visit()).content == b"legacy"


async def test_new_files_keep_the_live_content_unless_the_request_has_its_own(api):
    odd = COUNTER | {"owner": {"team": "web"}}
    await api.publish({"index.html": page("one")}, codeSnippets=[odd], styleClasses=[ROUND])
    await api.put({"operation": operation(1), "files": {"index.md": "# Two"}})
    await api.publish({"index.html": page("three")}, 2, styleClasses=[])
    assert (await api.version(2))["version"]["snapshot"] == DECORATIONS | {"codeSnippets": [odd]}
    text = (await api.visit()).text
    assert (text.count("counted"), "border-radius" in text) == (1, False)


async def test_only_changed_files_are_uploaded_beside_snippets(api):
    files = {"index.html": page("home"), "about.html": page("about")}
    await api.publish(files, **DECORATIONS)
    assert (await api.grants(files | {"about.html": page("us")}))[1].keys() == {"about.html"}


async def test_a_publication_with_nothing_to_add_reads_no_page(api, store):
    await api.publish({"index.html": page("one")}, codeSnippets=[COUNTER | {"enabled": False}])
    version = await api.version(1)
    assert (store.reads("s/"), version["qualityReport"]) == ([], None)
    assert version["version"]["servedArtifact"] == version["version"]["sourceArtifact"]


async def test_a_large_site_is_decorated_whole_and_leaves_no_file_behind(api, tmp_path):
    files = {f"{n}.html": page("x" * 50_000) for n in range(30)} | {"index.html": page("x" * 2**21)}
    before = set((tmp_path / "data").iterdir())
    await api.publish(files | {"a.css": b"p{}"}, codeSnippets=[COUNTER])
    for path, body in files.items():
        served = (await api.visit(path)).content
        assert served.replace(b"<script>window.counted = 1;</script>", b"") == body != served
    assert (await api.visit("a.css")).content == b"p{}"
    assert set((tmp_path / "data").iterdir()) == before


@pytest.mark.parametrize(
    ("lists", "status", "code", "cause"),
    [
        ({}, 400, "BAD_REQUEST", "codeSnippets"),
        ({"codeSnippets": [COUNTER, COUNTER]}, 400, "BAD_CONTENT", "'counter' is used 2 times"),
        ({"styleClasses": [ROUND | {"style": {"color": "red}"}}]}, 400, "BAD_CONTENT", "color"),
        ({"codeSnippets": [COUNTER | {"code": "<script>"}]}, 422, "QUALITY_ERRORS", "counter"),
    ],
)
async def test_bad_content_is_named_and_the_site_stays(api, lists, status, code, cause):
    await api.publish({"index.html": page("one")})
    reply = await api.set_content(1, **lists)
    assert (refusal(reply), cause in reply.json()["error"]["message"]) == ((status, code), True)
    assert (await api.visit()).content == page("one")


async def test_content_for_a_mistyped_slug_uses_no_slot(api, real_store):
    assert refusal(await api.set_content(0, **DECORATIONS)) == (404, "NOT_FOUND")
    assert await keys_under(real_store, "cap/") == []


async def test_assets_are_kept_for_one_build_and_never_over_new_files(api):
    def build(number):
        return {"index.html": page(number), f"js/{number}.js": b"", "js/main.js": b"%d" % number}

    async def answered(*paths):
        return [(await api.visit(path)).status_code for path in paths]

    await api.publish(build(1) | {"_redirects": b"/old /", "gone.txt": b""}, **DECORATIONS)
    await api.publish(build(2), 1, keepAssets=["js", "_*"])
    assert await answered("js/1.js", "js/2.js", "gone.txt", "old") == [200, 200, 404, 404]
    assert (await api.visit("js/main.js")).content == b"2"
    await api.set_content(2, styleClasses=[])
    assert await answered("js/1.js") == [200]
    await api.publish(build(3), 3, keepAssets=["*.js"])
    assert await answered("js/1.js", "js/2.js", "js/3.js") == [404, 200, 200]
    await api.publish(build(4), 4)
    assert await answered("js/2.js", "js/3.js") == [404, 404]


async def test_a_kept_page_is_decorated_once(api):
    await api.publish({"index.html": page(1), "old.html": page(1)}, **DECORATIONS)
    await api.publish({"index.html": page(2)}, 1, keepAssets=["*"])
    assert (await api.visit("old.html")).text.count("counted") == 1


async def test_the_same_build_again_keeps_what_it_had_kept(api):
    await api.publish({"index.html": page(1), "1.js": b""})
    for revision in (1, 2):
        await api.publish({"index.html": page(2)}, revision, keepAssets=["*.js"])
        assert (await api.visit("1.js")).status_code == 200


async def test_kept_assets_count_against_the_quota(gateway, real_store):
    api = await Publisher.new(gateway, trusted=False)
    await api.publish({"index.md": b"![](a.png)", "a.png": bytes(10**6)}, kind="vault")
    await api.publish({"index.md": b"new"}, 1, "vault", keepAssets=["assets"])
    keys = await real_store.keys(counter_key(f"key8/{api.key8}", "emitted_bytes"), 99)
    counter, *_, balance = [json.loads(await get(real_store, key)) for key in keys]
    assert counter["n"] - balance["left"] > 2 * 10**6


async def test_a_live_page_that_the_store_has_lost_is_not_the_publishers_fault(
    gateway, api, real_store
):
    await api.publish({"index.html": page(1)})
    [extent] = (await served_files(gateway, api))["index.html"].extents
    await real_store.delete(f"pack/{api.key8}/docs/{extent.pack}")
    assert refusal(await api.set_content(1, **DECORATIONS)) == (502, "STORAGE_INVALID")


async def test_a_snippet_with_a_byte_order_mark_is_still_markup(api):
    snippet = COUNTER | {"code": "\ufeff<script>1</script>"}
    await api.publish({"index.html": page(1)}, codeSnippets=[snippet])
    assert (await api.visit()).text.count("<script>") == 1
    assert "\\ufeff" not in (await api.visit()).text


async def roll_back(api):
    revision = (found := (await api.get()).json()).get("site", found)["revision"]
    return await api.call("POST", "/sites/docs/rollback", {"operation": operation(revision)})


async def act_out(api, history):
    """A letter publishes that text, a digit restores that version, and `-` deletes the site."""
    for revision, step in enumerate(history):
        if step.isalpha():
            reply = await api.publish({"index.html": step.encode()}, revision)
        else:
            reply = await (api.delete(revision) if step == "-" else api.restore(step, revision))
        reply.raise_for_status()


async def rollbacks(api):
    """Rolls back for as long as that is possible, and returns what was live after each."""
    seen = ""
    while (reply := await roll_back(api)).is_success:
        seen += (await api.visit()).text
    assert refusal(reply) == (404, "NOT_FOUND")
    return seen


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("abb", "a"),
        ("abc", "ba"),
        ("a" + "b" * 10, "a"),
        ("abab", "aba"),
        ("abc2d", "ba"),
        ("abc2b", "a"),
        ("abac1", ""),
        ("ab12", "a"),
        ("ab-", "ba"),
        ("a-a", ""),
    ],
)
async def test_each_rollback_goes_further_back_to_something_else(api, history, expected):
    await act_out(api, history)
    assert await rollbacks(api) == expected


@pytest.mark.parametrize(("history", "expected"), [("abc2", "a"), ("abb34", "a"), ("abc23", "ba")])
async def test_so_it_does_after_restores_that_recorded_no_target(
    api, real_store, history, expected
):
    await act_out(api, history)
    for key in await real_store.keys("version/", 100):
        record = json.loads(await get(real_store, key))
        del record["restores"]
        await put(real_store, key, json.dumps(record).encode())
    assert await rollbacks(api) == expected


async def test_a_rollback_passes_over_what_is_purged_and_commits_once(api):
    await act_out(api, "abc")
    (await api.call("POST", "/sites/docs/purge", {"versions": ["2"]})).raise_for_status()
    request = {"operation": operation(3)}
    for is_repeat in (False, True):
        reply = (await api.call("POST", "/sites/docs/rollback", request)).json()
        assert (reply["version"]["restores"], reply["idempotent"]) == (1, is_repeat)


async def test_a_rollback_undoes_a_snippet_that_is_off_and_takes_no_slug(api, store):
    await api.publish({"index.html": page("a")})
    await api.set_content(1, codeSnippets=[COUNTER | {"enabled": False}])
    assert (await roll_back(api)).json()["version"]["restores"] == 1
    store.calls.clear()
    reply = await api.call("POST", "/sites/typo/rollback", {"operation": operation()})
    assert (refusal(reply), store.changes()) == ((404, "NOT_FOUND"), [])
