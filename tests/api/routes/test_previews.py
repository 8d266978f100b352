"""Named previews: making, listing, ending and promoting them."""

import asyncio
import time
from urllib.parse import urlsplit

import pytest

from gateway.site.ledger import PREVIEW_SECONDS
from tests.support.api import operation, refusal, site_of
from tests.support.content import COUNTER, DECORATIONS, page
from tests.support.maintenance import gc
from tests.support.retention import losses, objects_in
from tests.support.stores import fail, nothing, packed_bytes

pytestmark = pytest.mark.anyio

LIVE = {"index.html": b"live", "app.js": b"shared"}
NEXT = LIVE | {"index.html": b"next"}


async def test_a_preview_leaves_the_site_alone_and_keeps_its_address(api):
    await api.publish(LIVE)
    [pack] = (await api.send_packs(NEXT))["packs"]
    assert [path for path, *_ in pack["pieces"]] == ["index.html"]
    first = (await api.preview("pr-1", NEXT, label="A fix", commit="abc123")).json()["preview"]
    assert (first["label"], first["commit"], first["files"]) == ("A fix", "abc123", 2)
    assert len(urlsplit(first["ownUrl"]).hostname.removesuffix(".localhost")) <= 63
    again = (await api.preview("pr-1", LIVE)).json()["preview"]
    other = (await api.preview("pr-2", LIVE)).json()["preview"]
    for address in ("url", "ownUrl"):
        assert first[address] == again[address] != other[address]
    assert await api.previews() == {"pr-1": again, "pr-2": other}
    assert ((await api.visit()).content, len(await api.versions())) == (b"live", 1)


async def test_an_ended_previews_address_is_never_used_again(api):
    first = (await api.preview("pr-1", NEXT)).json()["preview"]
    assert (await api.call("DELETE", "/sites/docs/previews/pr-1")).json()["ended"] == "pr-1"
    assert refusal(await api.call("DELETE", "/sites/docs/previews/pr-1")) == (404, "NOT_FOUND")
    assert (await api.preview("pr-1", NEXT)).json()["preview"]["url"] != first["url"]


async def test_deleting_a_site_ends_its_previews(api):
    await api.publish(LIVE)
    await api.preview("before", NEXT)
    await api.delete(1)
    await api.preview("after", NEXT)
    await api.publish(LIVE, 2)
    assert list(await api.previews()) == ["after"]


async def test_previews_end_even_if_the_deletion_could_not_note_it(api, store):
    await api.publish(LIVE)
    await api.preview("before", NEXT)
    store.before = lambda method, key: (
        fail() if (method, key[:7]) == ("write", "ledger/") else nothing()
    )
    assert refusal(await api.delete(1))[0] == 502
    store.before = nothing
    assert ((await api.visit()).status_code, await api.previews()) == (404, {})
    await api.publish(LIVE, 2)
    assert await api.previews() == {}


async def test_a_preview_does_not_outlive_a_deletion_that_overtakes_it(api, store):
    await api.publish(LIVE)

    async def delete_and_publish(method, key):
        if method == "write" and key.startswith("index/"):
            store.before = nothing
            await api.delete(1)
            await api.publish(LIVE, 2)

    store.before = delete_and_publish
    assert refusal(await api.preview("late", NEXT)) == (409, "REVISION_CONFLICT")
    assert await api.previews() == {}


async def test_a_preview_ends_30_days_after_its_last_update(gateway, api):
    await api.preview("pr-1", NEXT)
    site = site_of(gateway, api)
    for seconds, names in ((PREVIEW_SECONDS - 60, ["pr-1"]), (PREVIEW_SECONDS + 1, [])):
        site.clock = lambda seconds=seconds: time.time() + seconds
        assert list((await (await site.request()).current_ledger()).previews) == names


async def test_previews_that_are_published_together_are_all_kept(api):
    await api.send_packs(NEXT)
    replies = await asyncio.gather(*(api.preview(f"pr-{n % 6}", NEXT) for n in range(8)))
    addresses = {reply.json()["preview"]["url"] for reply in replies}
    assert addresses == {each["url"] for each in (await api.previews()).values()}
    assert len(addresses) == 6


async def test_an_older_build_does_not_replace_a_newer_preview(api):
    await api.preview("pr-1", NEXT, sequence=8)
    assert refusal(await api.preview("pr-1", LIVE, sequence=7)) == (409, "SUPERSEDED")
    assert (await api.preview("pr-2", LIVE, sequence=7)).is_success
    await api.promote("pr-1", 0)
    assert (await api.publish(LIVE, 1, sequence=1)).is_success


async def test_a_promotion_stores_no_file_and_commits_once(api, store):
    await api.publish(LIVE)
    made = await api.preview("pr-1", NEXT, label="A fix", commit="abc123", title="Docs")
    request = {"operation": operation(1), "previewId": made.json()["preview"]["id"]}
    store.calls.clear()
    receipt = (await api.promote("pr-1", 1, **request)).json()
    assert (packed_bytes(store), (await api.visit()).content) == ([], b"next")
    assert (receipt["version"]["label"], receipt["version"]["commit"]) == ("A fix", "abc123")
    assert (receipt["site"]["title"], receipt["site"]["files"]) == ("Docs", 2)
    await api.call("DELETE", "/sites/docs/previews/pr-1")
    assert (await api.promote("pr-1", 1, **request)).json() == receipt | {"idempotent": True}


async def test_a_promoted_preview_is_a_version_like_any_other(api, real_store):
    await api.publish({"index.html": page("Live")}, **DECORATIONS)
    await api.preview("pr-1", {"index.html": page("Next")})
    await api.set_content(1, codeSnippets=[])
    await api.promote("pr-1", 2)
    await api.call("DELETE", "/sites/docs/previews/pr-1")
    await api.call("PUT", "/sites/docs/retention", {"last": 1})
    await gc(real_store)
    assert losses(await objects_in(real_store)) == []
    assert COUNTER["code"] in (await api.visit()).text
    await api.set_content(3, codeSnippets=[], styleClasses=[])
    assert (await api.visit()).content == page("Next")


async def test_a_promotion_is_refused_for_its_cause_and_changes_nothing(api, real_store):
    await api.publish(LIVE)
    reviewed = (await api.preview("pr-1", NEXT)).json()["preview"]["id"]
    await api.preview("pr-1", NEXT | {"other.js": b"other"})
    await api.preview("homeless", {"app.js": b"shared"})
    unfit = await api.preview("unfit", NEXT, codeSnippets=[COUNTER | {"code": "</script><!--"}])
    assert unfit.json()["qualityReport"]["issues"][0]["severity"] == "error"
    assert refusal(await api.promote("pr-1", 1, previewId=reviewed)) == (409, "PREVIEW_CHANGED")
    assert refusal(await api.promote("pr-1", 0)) == (409, "REVISION_CONFLICT")
    assert refusal(await api.promote("pr-2", 1)) == (404, "NOT_FOUND")
    assert refusal(await api.promote("homeless", 1)) == (409, "NO_HOME_PAGE")
    assert refusal(await api.promote("unfit", 1)) == (422, "QUALITY_ERRORS")
    [pack] = await real_store.keys(f"pack/{api.key8}/docs/0-9-", 10)
    await real_store.delete(pack)
    assert refusal(await api.promote("pr-1", 1)) == (502, "STORAGE_INVALID")
    assert (await api.visit()).content == b"live"


async def test_a_stranger_previews_and_promotes_only_markdown(stranger):
    route = "/sites/docs/previews/pr-1"
    assert refusal(await stranger.call("PUT", route, {"artifact": "0" * 64}))[1] == "MARKDOWN_ONLY"
    assert (await stranger.call("PUT", route, {"files": {"index.md": "# Next"}})).is_success
    assert (await stranger.visit()).status_code == 404
    await stranger.promote("pr-1", 0)
    assert "Next" in (await stranger.visit()).text


async def test_a_preview_that_was_published_again_is_not_ended_by_its_earlier_id(api):
    async def end(reply):
        reviewed = {"previewId": reply.json()["preview"]["id"]}
        return await api.call("DELETE", "/sites/docs/previews/next", params=reviewed)

    first, second = [await api.preview("next", {"index.html": body}) for body in (b"1", b"2")]
    assert refusal(await end(first)) == (409, "PREVIEW_CHANGED")
    assert (await end(second)).json()["ended"] == "next"
