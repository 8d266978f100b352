"""Publishing by pack: what it costs, what it refuses, and that visitors get every byte."""

import hashlib
import random

import pytest

from gateway.site.index import PackName
from tests.support.api import (
    manifest_of,
    operation,
    pack_body,
    refusal,
    served_files,
    site_of,
    spend_quota,
)
from tests.support.content import COUNTER, DECORATIONS, page
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

SMALL = {"index.html": b"home", "a.js": b"script", "b.css": b"style"}


def many_pages(count):
    draw = random.Random(count)
    pages = {f"{n // 100}/{n}.html": page(draw.randbytes(1000).hex()) for n in range(count - 1)}
    return pages | {"index.html": page("home")}


async def stored_bytes(store):
    return sum([(await store.stat(key)).size for key in await store.keys("", 10_000)])


async def live_index(gateway, api):
    return (await (await site_of(gateway, api).request()).live()).index


def sent(reply):
    return [path for pack in reply["packs"] for path, _, _ in pack["pieces"]]


@pytest.mark.parametrize("snippets", [[], [COUNTER]], ids=["plain", "with a snippet"])
async def test_a_publication_costs_what_changed(api, store, real_store, snippets):
    files = many_pages(2000)
    store.calls.clear()
    assert (await api.publish(files, codeSnippets=snippets)).is_success
    assert len(store.calls) <= 100
    before, files["7/700.html"] = await stored_bytes(real_store), page("changed")
    store.calls.clear()
    assert (await api.publish(files, 1)).is_success
    assert len(store.calls) <= 60
    assert await stored_bytes(real_store) - before <= 256 * 1024
    for path in ("7/700.html", "7/701.html"):
        text = (await api.visit(path)).content
        assert text.endswith(files[path][-20:])
        assert (COUNTER["code"].encode() in text) == bool(snippets)


async def test_a_report_covers_the_pages_that_were_not_read_again(api):
    files = {"index.html": page('<a href="a.html">a</a>'), "a.html": page("a"), "b.html": b"<html>"}
    await api.publish(files, codeSnippets=[COUNTER])
    del files["a.html"]
    await api.publish(files, 1)
    await api.publish(files, 2, fresh=True)
    kept, fresh = [(await api.version(n))["qualityReport"]["issues"] for n in (2, 3)]
    assert kept == fresh
    assert {issue["id"] for issue in kept} == {"broken_link", "missing_title"}


async def test_a_renamed_file_is_not_sent_again_and_gets_the_type_of_its_new_name(api):
    await api.publish({"a.txt": page("a"), "b.css": b"style"})
    moved = {"about": page("a"), "styles/b.css": b"style", "b.js": b"style"}
    assert sent(await api.send_packs(moved)) == []
    await api.publish(moved, 1)
    types = [(await api.visit(path)).headers["content-type"].partition(";")[0] for path in moved]
    assert types == ["text/html", "text/css", "text/javascript"]


@pytest.mark.parametrize("path", SMALL)
async def test_a_pack_with_a_wrong_file_is_refused_by_its_name(api, path):
    manifest = manifest_of(SMALL)
    reply = (await api.call("POST", "/sites/docs/artifacts", manifest)).json()
    [pack], wrong = reply["packs"], SMALL | {path: SMALL[path].upper()}
    refused = await api.http.put(pack["href"], content=pack_body(pack, wrong))
    assert (*refusal(refused), repr(path) in refused.text) == (400, "UPLOAD_MISMATCH", True)
    commit = await api.put({"operation": operation(), "artifact": reply["digest"]})
    assert refusal(commit) == (400, "UPLOAD_MISSING")


async def test_a_large_file_spans_packs_and_its_upload_resumes_by_pack(api, store):
    files = {"video.mp4": random.Random(1).randbytes(17 * 2**20), "z.txt": b"last"}

    async def lose_the_tail(method, key):
        if method == "write" and f"-{2**20 + 4}-" in key:
            await fail()

    store.before = lose_the_tail
    with pytest.raises(Exception, match="502"):
        await api.send_packs(files)
    store.before = nothing
    assert sent(await api.send_packs(files)) == ["video.mp4", "z.txt"]
    await api.publish(files)
    assert (await api.visit("video.mp4")).content == files["video.mp4"]
    wanted = {"range": f"bytes={2**23 - 5}-{2**23 + 4}"}
    part = await api.http.get(f"/p/{api.key8}/docs/video.mp4", headers=wanted)
    assert part.content == files["video.mp4"][2**23 - 5 : 2**23 + 5]


async def test_a_file_past_an_objects_size_must_come_in_parts(api):
    entry = {"path": "a", "size": 65 * 2**20, "sha256": "0" * 64}
    for more, expected in (({}, "SITE_TOO_LARGE"), ({"parts": ["0" * 64]}, "BAD_FILES")):
        reply = await api.call(
            "POST", "/sites/docs/artifacts", {"files": [entry | more], "byPack": True}
        )
        assert refusal(reply)[1] == expected


@pytest.mark.parametrize("damage", ["flipped", "removed"])
async def test_a_fresh_publication_repairs_a_damaged_site(gateway, api, real_store, damage):
    await api.publish(SMALL)
    for key in await real_store.keys("pack/", 100):
        body = await get(real_store, key)
        await (real_store.delete(key) if damage == "removed" else put(real_store, key, body[::-1]))
    assert (await api.visit()).status_code == 502
    refused = await api.call("POST", "/sites/docs/artifacts", manifest_of(SMALL))
    assert (*refusal(refused), "--fresh" in refused.text) == (502, "STORAGE_INVALID", True)
    assert (await api.publish(SMALL, 1, fresh=True)).is_success
    assert (await api.visit()).content == b"home"


async def test_files_that_came_one_by_one_are_joined(gateway, api):
    await api.publish({f"{number}.txt": b"%d" % number for number in range(40)})
    assert len((await live_index(gateway, api)).packs) == 2
    assert (await api.visit("39.txt")).content == b"39"


@pytest.mark.parametrize("seed", range(2))
async def test_any_edits_keep_every_version_whole_and_the_live_one_compact(gateway, api, seed):
    draw, files, history = random.Random(seed), {}, []
    names = [f"{folder}/{name}.bin" for folder in "aAéß" for name in range(6)]
    for revision in range(20):
        for name in draw.sample(names, draw.choice([1, 1, 2, 12])):
            size = draw.choice([0, 10, 5000, 300_000])
            files[name] = draw.choice([draw.randbytes(size), files.get(draw.choice(names), b"")])
        if len(files) > 3:
            del files[draw.choice(sorted(files))]
        assert (await api.publish(files, revision)).is_success
        history.append(dict(files))
        extents = {
            each for file in (await served_files(gateway, api)).values() for each in file.extents
        }
        held = sum(PackName.parse(name).size for name in {each.pack for each in extents})
        assert held <= 2 * sum(map(len, files.values()))
    for revision, number in enumerate(draw.sample(range(20), 4), 20):
        assert (await api.restore(number + 1, revision)).is_success
        assert {path: (await api.visit(path)).content for path in history[number]} == history[
            number
        ]


async def test_a_vault_sends_only_the_note_that_changed(stranger):
    notes = {f"{number}.md": b"# Note %d" % number for number in range(5)}
    for revision in range(3):
        notes[f"{revision}.md"] += b"\n\nEdited"
        reply = await stranger.send_packs(notes, "vault")
        assert sent(reply) == ([f"{revision}.md"] if revision else list(notes))
        request = {"operation": operation(revision), "vault": reply["digest"]}
        assert (await stranger.put(request)).json()["site"]["notes"] == 5


async def test_the_worker_layout_also_writes_each_version_flat(api, real_store):
    await api.publish(SMALL)
    await put(real_store, "layout/store.json", b'{"v":1,"layout":"worker"}')
    second = await api.publish({"index.html": page(2), "empty": b""}, 1, codeSnippets=[COUNTER])
    for reply, paths in ((second, ["empty", "index.html"]), (None, sorted(SMALL))):
        prefix = "s/{key8}/{digest}/".format(**(reply or await api.restore(1, 2)).json()["site"])
        assert await real_store.keys(prefix, 10) == [prefix + path for path in paths]
        assert await get(real_store, prefix + "index.html") == (await api.visit()).content


@pytest.mark.parametrize("kind", ["artifact", "vault"])
async def test_true_parts_do_not_vouch_for_a_false_whole(api, kind):
    files = {"a.md": b"![](a.png)", "a.png": bytes(2**23 + 1)}
    manifest = manifest_of(files)
    parts = [hashlib.sha256(bytes(size)).hexdigest() for size in (2**23, 1)]
    manifest["files"][1] |= {"sha256": "0" * 64, "parts": parts}
    reply = (await api.call("POST", f"/sites/docs/{kind}s", manifest)).json()
    for pack in reply["packs"]:
        assert (await api.http.put(pack["href"], content=pack_body(pack, files))).is_success
    refused = await api.put({"operation": operation(), kind: reply["digest"]})
    assert (*refusal(refused), "a.png" in refused.text) == (400, "UPLOAD_MISMATCH", True)


async def test_only_the_exact_repeat_of_a_vaults_manifest_is_free(stranger, real_store):
    manifest = manifest_of({"a.md": b"a", "b.md": b"b"})
    await stranger.call("POST", "/sites/docs/vaults", manifest)
    await spend_quota(real_store, f"key8/{stranger.key8}", "vaults", 60)
    assert (await stranger.call("POST", "/sites/docs/vaults", manifest)).is_success
    resized = manifest | {"files": [entry | {"size": 2} for entry in manifest["files"]]}
    for variant in (resized, manifest | {"fresh": True}):
        assert (await stranger.call("POST", "/sites/docs/vaults", variant)).status_code == 429


async def test_a_version_keeps_no_pack_with_a_private_note_or_attachment(gateway, api, real_store):
    vault = {"a.md": b"![](a.png) %%secret%%", "a.png": bytes(9000), "unused.png": b"secret"}
    await api.publish(vault, kind="vault")
    for name in (await live_index(gateway, api)).packs:
        assert b"secret" not in await get(real_store, f"pack/{api.key8}/docs/{name}")


async def test_a_damaged_pack_never_goes_live_again(gateway, api, real_store):
    await api.publish({"index.html": b"one"})
    [extent] = (await served_files(gateway, api))["index.html"].extents
    key = f"pack/{api.key8}/docs/{extent.pack}"
    await put(real_store, key, b"X" + (await get(real_store, key))[1:])
    await api.publish({"index.html": b"two"}, 1)
    assert refusal(await api.restore(1, 2)) == (502, "STORAGE_INVALID")
    await api.publish({"index.html": b"one"}, 2)
    assert (await api.visit()).content == b"one"


async def test_a_file_that_a_worker_cannot_serve_is_refused_before_it_is_sent(api, real_store):
    await put(real_store, "layout/store.json", b'{"v":1,"layout":"worker"}')
    entry = {"path": "a", "size": 65 * 2**20, "sha256": "0" * 64, "parts": ["0" * 64] * 9}
    reply = await api.call("POST", "/sites/docs/artifacts", {"files": [entry], "byPack": True})
    assert (*refusal(reply), "Worker" in reply.text) == (422, "SITE_TOO_LARGE", True)


async def test_lost_snippets_are_not_dropped_without_a_word(api, real_store):
    files = {"index.html": page("one")}
    await api.publish(files, codeSnippets=[COUNTER])
    for key in await real_store.keys("pack/", 100):
        await real_store.delete(key)
    assert "Send both lists" in (await api.publish(files, 1, fresh=True)).text
    assert (await api.publish(files, 1, fresh=True, **DECORATIONS)).is_success
