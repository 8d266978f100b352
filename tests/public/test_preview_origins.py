"""Previews at both of their addresses, and how they end."""

import asyncio
import itertools
import time

import httpx
import pytest

from gateway.public.headers import SVG_POLICY
from gateway.public.heads import LIFETIME_SECONDS
from gateway.publishing.actions.settings import protect
from gateway.site.hosts import Hosts
from gateway.site.keys import Address
from gateway.site.ledger import PREVIEW_SECONDS
from gateway.site.preview_links import PreviewLinks
from tests.support.api import site_of
from tests.support.content import document
from tests.support.gateways import SECRET, running_gateway
from tests.support.sites import cookie_header, cookie_in, publish_flat, visit
from tests.support.stores import WatchedStore, fail, put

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


def made_up_hosts(count):
    labels = [label for n in range(count) for label in (f"{n:032}", "a" * 40)]
    return [f"http://{label}-{n:012}-{n:08}.localhost/" for n, label in enumerate(labels)]


async def test_made_up_hosts_cost_one_listing_a_minute(tmp_path, real_store, clock):
    store, urls = WatchedStore(real_store), made_up_hosts(20)
    async with running_gateway(tmp_path / "second", store, clock) as gateway:
        replies = await asyncio.gather(*(visit(gateway, url) for url in urls[:10]))
        assert {reply.status_code for reply in replies} == await statuses(gateway, urls) == {404}
        assert store.calls == [("keys", "ledger/")]
        clock.now += 60
        store.before = fail
        assert (await visit(gateway, urls[0])).status_code == 502


@pytest.mark.parametrize("is_site_known", [False, True])
async def test_a_new_preview_works_at_once_on_another_gateway(api, second, is_site_known):
    if is_site_known:
        assert await statuses(second, named(await api.preview("earlier", NEXT))) == {200}
    assert await statuses(second, made_up_hosts(1)) == {404}
    for address in (1, 0):
        url = named(await api.preview(f"pr-{address}", NEXT))[address]
        assert await statuses(second, [url]) == {200}


async def test_an_ended_preview_is_looked_for_only_once(gateway, api, store):
    urls = named(await api.preview("pr-1", NEXT))
    await api.call("DELETE", "/sites/docs/previews/pr-1")
    assert await have_ended(gateway, urls)
    store.calls.clear()
    assert (await have_ended(gateway, urls), store.calls) == (True, [])


async def test_a_named_preview_outlasts_the_secret_that_signed_it(
    tmp_path, store, clock, api, monkeypatch
):
    urls = named(await api.preview("pr-1", NEXT))
    monkeypatch.setattr("tests.support.gateways.SECRET", "the next secret, of a proper length")
    monkeypatch.setattr("gateway.public.previews._PAGE_KEYS", 2)
    for number in range(4):
        await put(store, f"ledger/00000000/site-{number}.json", b"{}")
    async with running_gateway(tmp_path / "second", store, clock) as rotated:
        assert await statuses(rotated, made_up_hosts(1)) == {404}
        assert await statuses(rotated, urls) == {200}
        store.calls.clear()
        clock.now += 2 * 60  # The listing took three requests.
        assert (await statuses(rotated, made_up_hosts(1)), store.calls) == ({404}, [])


def test_the_longest_slug_has_a_name_that_outlasts_a_rotation():
    address, hosts = Address("abcd1234", "s" * 63), Hosts("a.test", {})
    links = PreviewLinks([SECRET], hosts)
    link = links.issue("f" * 64, 60, last_deletion=7)
    name = links.urls(address, link, "https://a.test").own[8:-1]
    assert len(name.partition(".")[0]) <= 63
    rotated = PreviewLinks(["the next secret", SECRET], hosts)
    assert rotated.open_host(hosts.find(name)) == link._replace(artifact="f" * 12)
    assert PreviewLinks(["the next secret"], hosts).open_host(hosts.find(name)) is None


async def test_no_preview_gets_a_certificate_unless_it_needs_a_key(gateway, api, links):
    async def answers():
        names = [httpx.URL(own).host for _, own in links.values()]
        return await statuses(gateway, [f"{gateway.url}/tls/ask?domain={name}" for name in names])

    assert await answers() == {404}
    await site_of(gateway, api).do(protect, "it can be removed later")
    assert await answers() == {404}


async def test_the_shared_origin_sandboxes_every_preview_whatever_its_rules_say(
    gateway, api, links
):
    rules = b"/*\n  Content-Security-Policy: sandbox allow-same-origin allow-scripts"
    links["ruled"] = named(await api.preview("ruled", NEXT | {"404.html": b"", "_headers": rules}))
    for (shared, own), path in itertools.product(links.values(), ["", "absent"]):
        for root, is_shared in ((shared, True), (own, False)):
            headers = (await visit(gateway, root + path)).headers
            policies = headers.get_list("content-security-policy")
            opaque = [p for p in policies if "sandbox" in p and "allow-same-origin" not in p]
            assert (len(opaque), "access-control-allow-origin" in headers) == (is_shared,) * 2


class TestWithOnDemandTls:
    @pytest.fixture
    async def gateway(self, tmp_path, store, clock):
        async with running_gateway(tmp_path / "data", store, clock, on_demand_tls=True) as gateway:
            yield gateway

    async def test_a_host_needs_its_own_key_in_the_link_or_a_cookie(self, gateway, links):
        cookies = []
        for shared, own in links.values():
            assert await statuses(gateway, [shared, own]) == {200}
            root, reply = own.partition("?")[0], await visit(gateway, own)
            assert reply.headers["cross-origin-resource-policy"] == "same-origin"
            assert await statuses(gateway, [root, root + "absent", own[:-1], own + "0"]) == {403}
            assert (await visit(gateway, root, headers=cookie_header(cookies))).status_code == 403
            cookies.append(cookie_in(reply))
            for framing in ({}, {"connection": "close"}):  # The fast path, and the app.
                reply = await visit(gateway, root, headers=cookie_header(cookies) | framing)
                assert (reply.status_code, "set-cookie" in reply.headers) == (200, False)

    async def test_a_published_host_does_not_give_the_shared_address_away(
        self, gateway, api, links
    ):
        label = httpx.URL(links["named"][1]).host.partition("-")[0]
        root = f"{gateway.url}/preview/{api.key8}/docs/{label}"
        assert await statuses(gateway, [f"{root}/", f"{root}.{label}/"]) == {404}

    async def test_no_redirect_passes_the_key_on(self, gateway, api):
        _, own = named(await api.preview("pr-1", {"_redirects": b"/ https://far.example/ 302"}))
        reply = await visit(gateway, own.replace("?", "?a=b&") + "&c")
        assert reply.headers["location"] == "https://far.example/?a=b&c"

    async def test_a_private_sites_preview_needs_both(self, gateway, api, links):
        await site_of(gateway, api).do(protect, "open sesame")
        for shared, own in (links["named"], links["packed"]):
            location = (await visit(gateway, shared + "?a=b")).headers["location"]
            assert f"http:{location}" == own.replace("?", "?a=b&")
            right, root = ("", "open sesame"), own.partition("?")[0]
            assert (await visit(gateway, root, auth=right)).status_code == 403
            assert (await visit(gateway, own)).status_code == 401
            reply = await visit(gateway, own, auth=right)
            assert (reply.status_code, len(reply.headers.get_list("set-cookie"))) == (200, 2)


async def test_the_access_log_has_no_previews_address(serve, tmp_path):
    log, label = tmp_path / "access.log", "0123456789abcdef" * 2
    server = serve("--access-log", log)
    async with httpx.AsyncClient(base_url=server.url) as http:
        for key in ("", "." + "a2" * 16):
            await http.get(f"/preview/abcd1234/docs/{label}{key}/a.html")
        for each in (label, "a2" * 20):
            await http.get("/a.html", headers={"host": f"{each}-{'0' * 12}-abcd1234.localhost"})
    server.stop()
    text = log.read_text()
    assert (text.count("[hidden]"), label in text, "a2a2" in text) == (4, False, False)


@pytest.mark.parametrize("kind", ["artifact", "vault"])
async def test_svg_in_a_named_preview_may_do_what_it_could_once_promoted(gateway, api, kind):
    files = {"index.md": b"![](a.svg)", "a.svg": b"<svg/>"}
    shared, own = named(await api.preview("next", files, kind))
    listed = await api.call("GET", "/sites/docs/files", params={"version": "next"})
    path = next(each["path"] for each in listed.json()["files"] if each["path"].endswith(".svg"))
    assert SVG_POLICY in (await visit(gateway, shared + path)).headers.raw
    assert (SVG_POLICY in (await visit(gateway, own + path)).headers.raw) == (kind == "vault")
