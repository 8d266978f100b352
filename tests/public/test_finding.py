"""Which file answers a request, for paths as real links and real clients spell them."""

import hashlib
import time
from unittest import mock

import pytest

from gateway.site.index import index_id
from gateway.site.keys import LEDGER
from gateway.site.ledger import Ledger, Revisions
from tests.support.gateways import Clock, exchange, running_gateway
from tests.support.maintenance import gc
from tests.support.sites import (
    ADDRESS,
    ROOT,
    delete,
    go_live,
    link_to,
    new_site,
    publish,
    publish_flat,
)
from tests.support.stores import put

pytestmark = pytest.mark.anyio

NAMES = """
    index.html about.html css/a.css news/index.html Docs/Intro.html twin.txt TWIN.txt
    404.html es/404.html es/a/b.html
"""
FILES = {name: name.encode() for name in NAMES.split()}
HTML = "accept: text/html,*/*"
ASSET = "assets/app-Bx7f3kQz.js"
REBUILT = FILES | {"assets/app-CotnTswe.js": b"new"}


async def sees(gateway, path, *lines, root=ROOT):
    """The path is sent as it is given, which an HTTP library would not do."""
    head = "\r\n".join([f"GET {root}{path} HTTP/1.1", "host: x", "connection: close", *lines])
    reply = (await exchange(gateway.port, f"{head}\r\n\r\n".encode())).decode()
    location = reply.partition("\r\nlocation: ")[2].partition("\r\n")[0]
    return int(reply.split()[1]), location.removeprefix(ROOT) or reply.partition("\r\n\r\n")[2]


async def test_slashes_dots_letter_case_and_the_nearest_404_page(gateway, store):
    await go_live(gateway, store, FILES | {"_redirects": b"/old/a /about"})
    expected = {
        "about/?a=1": (308, "about?a=1"),
        "css//a.css": (200, "css/a.css"),
        "/./css/%2e/a.css": (200, "css/a.css"),
        "/news": (308, "news/"),
        "old//a": (301, "about"),
        "css/../about": (404, "404.html"),
        "News/": (308, "news/"),
        "NEWS": (308, "news/"),
        "docs/intro": (308, "Docs/Intro"),
        "docs/intro.html?q": (308, "Docs/Intro.html?q"),
        "About/": (308, "about"),
        "TWIN.txt": (200, "TWIN.txt"),
        "Twin.txt": (404, "404.html"),
        "_REDIRECTS": (404, "404.html"),
        "es/nada": (404, "es/404.html"),
        "es/a/b/c/": (404, "es/404.html"),
        "espresso": (404, "404.html"),
    }
    assert {path: await sees(gateway, path) for path in expected} == expected


async def test_a_flat_version_is_searched_alike_but_for_letter_case(gateway, store):
    for name, body in FILES.items():
        await put(store, f"s/{ADDRESS.key8}/{'0' * 64}/{name}", body)
    await gateway.storage.put(ADDRESS.pointer_key, b'{"digest": "%s"}' % (b"0" * 64))
    expected = {
        "about/": (308, "about"),
        "css//a.css": (200, "css/a.css"),
        "es/nada": (404, "es/404.html"),
        "News/": (404, "404.html"),
    }
    for _ in range(2):
        assert {path: await sees(gateway, path) for path in expected} == expected


async def test_a_correction_never_makes_a_loop_with_a_rule(gateway, store):
    await go_live(gateway, store, FILES | {"_redirects": b"/news /News/ 301!\n/about /about/ 301!"})
    assert [(await sees(gateway, path))[0] for path in ("News/", "about/")] == [404, 404]


async def test_an_applications_shell_answers_navigations_and_not_fetches(gateway, store):
    await go_live(gateway, store, FILES | {"_redirects": b"/* /index.html 200"})
    for path in ("packages/three.js", "importmap.json"):
        assert await sees(gateway, path, HTML) == (200, "index.html")
        assert await sees(gateway, path, "accept: */*") == (404, "404.html")
        assert (await gateway.http.get(ROOT + path)).headers["vary"] == "Accept"
    assert await sees(gateway, "users/7") == (200, "index.html")
    assert await sees(gateway, "about/", HTML) == (308, "about")


async def test_rules_see_the_host_the_query_and_the_language(gateway, store):
    rules = b"/ /de/ 302! Language=de\n/blog post=:id /news/:id\nhttps://x/about /news/ 301!"
    await go_live(gateway, store, FILES | {"_redirects": rules})
    assert await sees(gateway, "", "accept-language: de-AT, en;q=0.5") == (302, "de/")
    assert await sees(gateway, "blog?post=7") == (301, "news/7")
    assert await sees(gateway, "about") == (301, "news/")
    assert (await gateway.http.get(ROOT + "about")).status_code == 200
    for language in ("de", "en"):
        reply = await gateway.http.get(ROOT, headers={"accept-language": language})
        assert reply.headers["vary"] == "Accept-Language"


async def test_redirects_keep_the_path_at_which_the_gateway_is_mounted(tmp_path, store, clock):
    url = "https://example.com/extra/"
    async with running_gateway(tmp_path / "data", store, clock, public_url=url) as gateway:
        head = await go_live(gateway, store, FILES | {"_redirects": b"/old /about"})
        link = link_to(ADDRESS, index_id(head))
        for root in (ROOT, link):
            assert await sees(gateway, "old", root=root) == (301, f"/extra{root}about")
            assert await sees(gateway, "news", root=root) == (308, f"/extra{root}news/")
            assert await sees(gateway, "", root=root[:-1]) == (308, f"/extra{root}")
        own = await gateway.http.get("/old", headers={"host": f"docs--{ADDRESS.key8}.localhost"})
        assert own.headers["location"] == "/about"


async def replace(gateway, store, old_files, hours_ago):
    """Two versions are replaced, and the first one has `old_files`."""
    with mock.patch("gateway.publishing.commit.time", time=lambda: time.time() - 3600 * hours_ago):
        await go_live(gateway, store, old_files)
        await go_live(gateway, store, REBUILT)
        await go_live(gateway, store, REBUILT | {"_redirects": b"/* /index.html 200"})


async def test_an_open_tab_gets_its_hashed_assets_and_no_other_old_file(gateway, store):
    await replace(gateway, store, {ASSET: b"old", "photo.png": b"private"}, hours_ago=23)
    for _ in range(4):
        assert (await gateway.http.get(ROOT + ASSET)).content == b"old"
    assert (await gateway.http.get(ROOT + "photo.png")).status_code == 404


async def test_an_old_asset_is_gone_once_its_version_has_expired(gateway, store, clock):
    await replace(gateway, store, {ASSET: b"old"}, hours_ago=1)
    assert [(await gateway.http.get(ROOT + ASSET)).status_code for _ in range(4)] == [200] * 4
    await put(store, LEDGER(*ADDRESS), Ledger(expired=[Revisions(1, 1)]).encode())
    clock.now += 60
    assert (await gateway.http.get(ROOT + ASSET)).status_code == 404


async def test_an_old_asset_is_gone_after_a_day(gateway, store):
    await replace(gateway, store, {ASSET: b"old"}, hours_ago=24.01)
    assert (await gateway.http.get(ROOT + ASSET)).status_code == 404


@pytest.mark.parametrize("publish_first", [publish, publish_flat])
async def test_old_assets_outlast_a_publication_and_not_a_deletion(gateway, publish_first):
    site = new_site(gateway.storage)
    await publish_first(site, FILES | {ASSET: b"old"})
    await publish(site, REBUILT)
    assert (await gateway.http.get(site.address.path + ASSET)).content == b"old"
    await delete(site)
    await publish(site, FILES)
    assert (await gateway.http.get(site.address.path + ASSET)).status_code == 404


async def test_a_removed_file_is_gone_at_once_unless_it_was_replaced(api):
    shot, chunk = "assets/shot-Bx7f3kQz.png", "assets/admin-Bx7f3kQz.js"
    await api.publish(FILES | {ASSET: b"old", shot: b"private", chunk: b"private"})
    await api.publish(REBUILT | {"assets/shot-CotnTswe.png": b"redacted"}, 1)
    assert [(await api.visit(path)).status_code for path in (ASSET, shot, chunk)] == [200, 404, 404]
    await api.restore(1, 2)
    assert (await api.visit("assets/app-CotnTswe.js")).content == b"new"
    await api.publish(FILES, 3)
    assert (await api.visit(ASSET)).status_code == 404


async def test_an_updated_preview_keeps_its_chunks_until_a_purge(api, store):
    await api.publish(FILES)
    await api.publish(FILES, 1)
    await api.preview("pr", FILES | {ASSET: b"old", "assets/admin-Bx7f3kQz.js": b"private"})
    await gc(store)
    url = (await api.preview("pr", REBUILT)).json()["preview"]["url"]
    await gc(store, grace=60, clock=Clock(time.time() + 100))
    assert (await api.http.get(url + ASSET)).content == b"old"
    assert (await api.http.get(url + "assets/admin-Bx7f3kQz.js")).status_code == 404
    assert (await api.visit(ASSET)).status_code == 404
    await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
    assert (await api.http.get(url + ASSET)).status_code == 404


@pytest.mark.parametrize("kind", ["png", "js", "woff2"])
@pytest.mark.parametrize("is_preview", [False, True])
async def test_the_attachment_of_a_note_that_turns_private_is_gone_at_once(api, kind, is_preview):
    path = f"assets/{hashlib.sha256(b'scan').hexdigest()[:16]}.{kind}"
    files = {"index.md": b"# Home", f"scan.{kind}": b"scan", f"new.{kind}": b"new"}
    shown = {"health.md": f"![](scan.{kind})".encode()}
    withheld = {
        "health.md": b"---\nprivate: true\n---\n" + shown["health.md"],
        "new.md": f"![](new.{kind})".encode(),  # Its name differs from the other's only by hash.
    }
    for revision, (notes, status) in enumerate([(shown, 200), (withheld, 404)]):
        if is_preview:
            url = (await api.preview("pr", files | notes, "vault")).json()["preview"]["url"]
        else:
            url = (await api.publish(files | notes, revision, "vault")).json()["site"]["url"]
        assert (await api.http.get(url + path)).status_code == status


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("/assets/* /404.html 403!", 404),
        ("https://x/assets/* /about 302!", 404),
        ("/assets/* /404.html 451! Language=de", 404),
        ("/assets/* /404.html 404", 200),
    ],
)
async def test_an_old_asset_stays_hidden_if_its_version_hid_it(gateway, store, rule, status):
    await replace(gateway, store, {ASSET: b"old", "_redirects": rule.encode()}, hours_ago=1)
    assert (await sees(gateway, ASSET))[0] == status


async def test_an_old_asset_is_the_latest_of_its_name_whatever_is_cached(gateway):
    site, path = new_site(gateway.storage), "_next/static/fixed/_buildManifest.js"
    await publish(site, FILES | {path: b"first"})
    await publish(site, FILES)
    assert (await gateway.http.get(site.address.path + path)).content == b"first"
    await publish(site, FILES | {path: b"second"})
    await publish(site, FILES)
    assert (await gateway.http.get(site.address.path + path)).content == b"second"
