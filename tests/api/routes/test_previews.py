"""Named previews: making, listing, ending and promoting them."""

from urllib.parse import urlsplit

import pytest

from tests.support.api import refusal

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
