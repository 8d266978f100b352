"""Conditions, ranges, CORS, lifetimes and the `Host` header."""

from email.utils import formatdate

import pytest

from gateway.public.headers import SVG_POLICY
from tests.support.gateways import Clock, exchange
from tests.support.sites import ADDRESS, ROOT, delete, go_live, new_site, publish

pytestmark = pytest.mark.anyio

OWN_HOST = f"docs--{ADDRESS.key8}.localhost"
PAST, FUTURE = formatdate(10**9, usegmt=True), formatdate(2**32, usegmt=True)
FILES = {"index.html": b"page", "a.json": b"0123456789", "empty.txt": b"", "a.svg": b"<svg/>"}


def with_headers(*lines):
    return FILES | {"_headers": "\n  ".join(["/*", *lines]).encode()}


async def test_a_preflight_passes_only_for_an_origin_that_the_site_allows(gateway, store):
    allowed = ["Access-Control-Allow-Origin: https://a.example", "Access-Control-Allow-Headers: *"]
    await go_live(gateway, store, with_headers(*allowed))

    def ask(origin):
        headers = {"origin": origin, "access-control-request-method": "GET"}
        return gateway.http.options(ROOT + "a.json", headers=headers)

    reply = await ask("https://a.example")
    assert (reply.status_code, reply.headers["access-control-allow-headers"]) == (204, "*")
    assert (await ask("https://b.example")).status_code == 405
    assert (await gateway.http.options(ROOT + "a.json")).status_code == 405


async def test_an_answer_without_the_file_keeps_the_sites_headers(gateway, store):
    own = {"access-control-allow-origin": "*", "expires": FUTURE, "content-location": "/a"}
    await go_live(gateway, store, with_headers(*(f"{name}: {own[name]}" for name in own)))
    conditions = {
        304: {"if-none-match": "*"},
        416: {"range": "bytes=99-"},
        412: {"if-match": '"a"'},
    }
    for status, headers in conditions.items():
        reply = await gateway.http.get(ROOT + "a.json", headers=headers)
        assert (reply.status_code, {name: reply.headers[name] for name in own}) == (status, own)


async def test_a_range_is_ignored_for_an_empty_file_and_for_head(gateway, store):
    await go_live(gateway, store, FILES)
    empty = await gateway.http.get(ROOT + "empty.txt", headers={"range": "bytes=0-"})
    head = await gateway.http.head(ROOT + "a.json", headers={"range": "bytes=0-1"})
    assert (empty.status_code, head.status_code, head.headers["content-length"]) == (200, 200, "10")


async def test_entity_tags_are_compared_weakly_only_for_if_none_match(gateway, store):
    await go_live(gateway, store, FILES)
    etag = (await gateway.http.get(ROOT)).headers["etag"]
    expected = {etag: (304, 200), f"W/{etag}": (304, 412), f'"b" , {etag}': (304, 200)}
    for value, statuses in (expected | {etag[1:-1]: (200, 412)}).items():
        names = ("if-none-match", "if-match")
        replies = [await gateway.http.get(ROOT, headers={name: value}) for name in names]
        assert tuple(reply.status_code for reply in replies) == statuses


@pytest.mark.parametrize("gap", [0.2, 1, -5], ids=["same second", "next second", "clock set back"])
async def test_a_date_from_the_revision_before_never_gives_a_304(gateway, gap):
    site = new_site(gateway.storage)
    site.clock = Clock(1_700_000_000.5)

    async def ask(name, date, **more):
        return await gateway.http.get(site.address.path, headers={name: date, **more})

    await publish(site, {"index.html": b"one"})
    first = (await ask("if-modified-since", "junk")).headers["last-modified"]
    assert first == formatdate(1_700_000_000, usegmt=True)
    assert (await ask("if-modified-since", first)).status_code == 304
    assert (await ask("if-range", first, range="bytes=0-0")).status_code == 206
    site.clock.now += gap
    await publish(site, {"index.html": b"two"})
    reply = await ask("if-modified-since", first)
    assert (reply.content, reply.headers.get("last-modified") != first) == (b"two", True)
    assert (await ask("if-range", first, range="bytes=0-0")).status_code == 200
    assert (await ask("if-unmodified-since", first)).status_code == 412
    later = formatdate(1_700_000_001, usegmt=True)
    assert (await ask("if-modified-since", later)).status_code == 304


@pytest.mark.parametrize(
    ("start", "lines", "status"),
    [
        (f"GET {ROOT} HTTP/1.1", [], 400),
        ("GET /healthz HTTP/1.1", [], 400),
        (f"GET {ROOT} HTTP/1.0", [], 200),
        (f"GET {ROOT} HTTP/1.1", ["host: x", "host: x"], 400),
        (f"GET {ROOT} HTTP/1.1", ["host: a b"], 400),
        (f"GET {ROOT} HTTP/1.1", ["host: [::1]:80"], 200),
        (f"GET http://{OWN_HOST} HTTP/1.1", ["host: x"], 200),
        (f"GET http://{OWN_HOST}/a.json?q HTTP/1.0", [], 200),
        (f"GET http://{OWN_HOST}/ HTTP/1.1", [], 400),
        (f"GET http://user@{OWN_HOST}/ HTTP/1.1", ["host: x"], 400),
        ("GET http://x/a.json HTTP/1.1", [f"host: {OWN_HOST}"], 404),
    ],
)
async def test_a_request_has_one_host_which_an_absolute_target_overrides(
    gateway, store, start, lines, status
):
    await go_live(gateway, store, FILES)
    request = "\r\n".join([start, *lines, "connection: close", "", ""])
    assert int((await exchange(gateway.port, request.encode())).split()[1]) == status


@pytest.mark.parametrize(
    ("line", "of_an_asset", "of_a_page"),
    [
        (f"Expires: {FUTURE}", (None, FUTURE), ("public, max-age=60", None)),
        (f"Expires: {PAST}", (None, PAST), ("no-cache", PAST)),
        ("Expires: 0", (None, "0"), ("no-cache", "0")),
        ("! Cache-Control", (None, None), ("no-cache", None)),
    ],
)
async def test_a_sites_lifetime_takes_effect(gateway, store, line, of_an_asset, of_a_page):
    await go_live(gateway, store, with_headers(line))
    for path, expected in {"a.json": of_an_asset, "": of_a_page}.items():
        headers = (await gateway.http.get(ROOT + path)).headers
        assert (headers.get("cache-control"), headers.get("expires")) == expected


async def test_vary_is_added_to_and_a_service_worker_stays_within_its_site(gateway, store):
    files = with_headers("Vary: Origin", "Service-Worker-Allowed: /") | {"a.js": b"a;" * 999}
    await go_live(gateway, store, files)
    shared = (await gateway.http.get(ROOT + "a.js")).headers
    own = (await gateway.http.get("/a.js", headers={"host": OWN_HOST})).headers
    assert shared["vary"] == "Accept-Encoding, Origin"
    assert [each.get("service-worker-allowed") for each in (shared, own)] == [None, "/"]


@pytest.mark.parametrize("kind", ["prebuilt", "rendered"])
async def test_svg_runs_scripts_only_at_a_prebuilt_sites_own_origin(gateway, store, kind):
    await go_live(gateway, store, FILES, kind=kind)
    shared = await gateway.http.get(ROOT + "a.svg")
    own = await gateway.http.get("/a.svg", headers={"host": OWN_HOST})
    assert SVG_POLICY in shared.headers.raw
    assert (SVG_POLICY in own.headers.raw) == (kind == "rendered")


@pytest.mark.parametrize("deletes", [False, True])
async def test_a_date_from_a_fast_clock_gives_no_304_for_any_later_version(gateway, deletes):
    now, site = 1_700_000_000, new_site(gateway.storage)
    site.clock = Clock(now + 3600)
    await publish(site, {"index.html": b"early"})
    held = (await gateway.http.get(site.address.path)).headers["last-modified"]
    site.clock.now = now
    if deletes:
        await delete(site)
    for body in (b"two", b"three", b"four"):
        site.clock.now += 10
        await publish(site, {"index.html": body})
        reply = await gateway.http.get(site.address.path, headers={"if-modified-since": held})
        assert (reply.content, "last-modified" in reply.headers) == (body, False)
        reply = await gateway.http.get(site.address.path, headers={"if-unmodified-since": held})
        assert reply.status_code == 412

    site.clock.now += 3600
    await publish(site, {"index.html": b"later"})
    own = {"if-modified-since": formatdate(site.clock.now, usegmt=True)}
    assert (await gateway.http.get(site.address.path, headers=own)).status_code == 304
