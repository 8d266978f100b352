"""Previews at both of their addresses, and how they end."""

import asyncio
import time

import httpx
import pytest

from gateway.public.headers import SVG_POLICY
from gateway.public.heads import LIFETIME_SECONDS
from gateway.site.hosts import Hosts
from gateway.site.keys import Address
from gateway.site.ledger import PREVIEW_SECONDS
from gateway.site.preview_links import PreviewLinks
from tests.support.api import site_of
from tests.support.content import document
from tests.support.gateways import SECRET, running_gateway
from tests.support.sites import publish_flat, visit
from tests.support.stores import WatchedStore, fail

pytestmark = pytest.mark.anyio

NEXT = {"index.html": b"next", "guide/index.html": b"guide", "_redirects": b"/old /guide/"}


def named(reply):
    preview = reply.json()["preview"]
    return [preview["url"], preview["ownUrl"]]


def linked(reply):
    return [reply["urls"]["previewUrl"], reply["urls"]["ownPreviewUrl"]]


async def statuses(gateway, urls):
    return {(await visit(gateway, url)).status_code for url in urls * 3}


async def have_ended(gateway, urls):
    pages = [await visit(gateway, url, headers={"accept": "text/html"}) for url in urls]
    replies = pages + [await visit(gateway, url) for url in urls]
    return all(r.status_code == 404 and "This preview has ended" in r.text for r in replies)


@pytest.fixture
async def second(tmp_path, real_store, clock):
    async with running_gateway(tmp_path / "second", real_store, clock) as second:
        yield second


@pytest.fixture
async def links(gateway, api):
    """Both addresses of a flat version, a packed one, a draft and a named preview."""
    await publish_flat(site_of(gateway, api), {"index.html": b"flat"})
    await api.publish({"index.html": b"packed"}, 1)
    await api.publish({"index.html": b"live"}, 2)
    await api.save_draft(document("Draft"))
    return {
        "flat": linked(await api.version(1)),
        "packed": linked(await api.version(2)),
        "draft": linked((await api.preview_draft()).json()),
        "named": named(await api.preview("pr-1", NEXT)),
    }


async def test_each_kind_has_an_origin_of_its_own_and_is_not_indexed(gateway, links):
    starts = {"flat": b"flat", "packed": b"packed", "draft": b"<!doctype", "named": b"next"}
    for kind, urls in links.items():
        for reply in [await visit(gateway, url) for url in urls]:
            assert reply.content.lower().startswith(starts[kind])
            assert reply.headers["x-robots-tag"] == "noindex, nofollow"
    assert len({own for _, own in links.values()}) == len(links)
    own = links["named"][1]
    assert (await visit(gateway, own + "old")).headers["location"] == "/guide/"
    assert (await visit(gateway, own + "api/v1/health")).status_code == 404


async def test_a_site_that_was_never_published_has_previews(gateway, api):
    await api.save_draft(document("Draft"))
    assert await statuses(gateway, linked((await api.preview_draft()).json())) == {200}
    assert await statuses(gateway, named(await api.preview("pr-1", NEXT))) == {200}


async def test_a_named_preview_follows_its_updates_until_it_ends(gateway, api):
    urls = named(await api.preview("pr-1", NEXT))
    assert await statuses(gateway, urls) == {200}
    await api.preview("pr-1", {"index.html": b"later"})
    assert [(await visit(gateway, url)).content for url in urls] == [b"later"] * 2
    await api.call("DELETE", "/sites/docs/previews/pr-1")
    assert await have_ended(gateway, urls)


async def test_all_run_out(gateway, links, monkeypatch):
    urls = [url for pair in links.values() for url in pair]
    assert await statuses(gateway, urls) == {200}
    later = time.time() + PREVIEW_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert await have_ended(gateway, urls)


async def test_a_deletion_ends_all_of_them_for_good(gateway, second, api, clock, links):
    urls = [url for pair in links.values() for url in pair]
    assert await statuses(gateway, urls) == await statuses(second, urls) == {200}
    await api.delete(3)
    assert await have_ended(gateway, urls)
    clock.now += LIFETIME_SECONDS
    assert await have_ended(second, urls)
    afterwards = linked(await api.version(2)) + linked((await api.preview_draft()).json())
    assert await statuses(gateway, afterwards) == {200}
    await api.restore(2, 4)
    assert await have_ended(gateway, urls)
    assert await statuses(gateway, afterwards) == {200}


async def test_a_purge_ends_those_of_its_versions_although_they_are_cached(
    gateway, second, api, clock, links
):
    ending = links["flat"] + links["packed"] + links["draft"]
    staying = links["named"] + linked(await api.version(3))
    for each in (gateway, second):
        assert await statuses(each, ending + staying) == {200}
    (await api.call("POST", "/sites/docs/purge", {"versions": ["1", "2"]})).raise_for_status()
    clock.now += LIFETIME_SECONDS
    for each in (gateway, second):
        assert await have_ended(each, ending)
        assert await statuses(each, staying) == {200}


async def test_an_altered_name_shows_nothing(gateway, links):
    for _, own in (links["packed"], links["named"]):
        label_end = own.index("-")
        for at in [*range(len("http://"), label_end), label_end + 1]:
            altered = own[:at] + ("a" if own[at] != "a" else "b") + own[at + 1 :]
            assert (await visit(gateway, altered)).status_code == 404, altered


async def test_made_up_names_share_their_listings(tmp_path, real_store, clock):
    store = WatchedStore(real_store)
    async with running_gateway(tmp_path / "second", store, clock) as gateway:
        hosts = [f"{label}-{n:012}-abcd1234" for n in range(20) for label in ("a" * 32, "a" * 40)]
        replies = await asyncio.gather(*(visit(gateway, f"http://{h}.localhost/") for h in hosts))
        assert {reply.status_code for reply in replies} == {404}
        assert len(store.calls) <= 4
        store.before = fail
        assert (await visit(gateway, f"http://{hosts[0]}.localhost/")).status_code == 502


def test_the_longest_slug_has_a_name_that_outlasts_a_rotation():
    address, hosts, links = (
        Address("abcd1234", "s" * 63),
        Hosts("a.test", {}),
        PreviewLinks([SECRET]),
    )
    link = links.issue("f" * 64, 60, last_deletion=7)
    name = hosts.preview_url(address, links.label(address, link), "https://a.test")[8:-1]
    assert len(name.partition(".")[0]) <= 63
    rotated = PreviewLinks(["the next secret", SECRET])
    assert rotated.open_host(hosts.find(name)) == link._replace(artifact="f" * 12)
    assert PreviewLinks(["the next secret"]).open_host(hosts.find(name)) is None


async def test_the_access_log_has_no_previews_address(serve, tmp_path):
    log, label = tmp_path / "access.log", "0123456789abcdef" * 2
    server = serve("--access-log", log)
    async with httpx.AsyncClient(base_url=server.url) as http:
        await http.get(f"/preview/abcd1234/docs/{label}/a.html")
        for each in (label, "a2" * 20):
            await http.get("/a.html", headers={"host": f"{each}-{'0' * 12}-abcd1234.localhost"})
    server.stop()
    text = log.read_text()
    assert (text.count("[hidden]"), label in text, "a2a2" in text) == (3, False, False)


@pytest.mark.parametrize("kind", ["artifact", "vault"])
async def test_svg_in_a_named_preview_may_do_what_it_could_once_promoted(gateway, api, kind):
    files = {"index.md": b"![](a.svg)", "a.svg": b"<svg/>"}
    shared, own = named(await api.preview("next", files, kind))
    listed = await api.call("GET", "/sites/docs/files", params={"version": "next"})
    path = next(each["path"] for each in listed.json()["files"] if each["path"].endswith(".svg"))
    assert SVG_POLICY in (await visit(gateway, shared + path)).headers.raw
    assert (SVG_POLICY in (await visit(gateway, own + path)).headers.raw) == (kind == "vault")
