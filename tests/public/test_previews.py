import time

import pytest

from gateway.site.keys import Address
from tests.support.gateways import running_gateway
from tests.support.sites import artifact_of, link_to, new_site, publish, publish_flat
from tests.support.stores import fail

pytestmark = pytest.mark.anyio

OLD = {
    "index.html": b"old home",
    "guide/index.html": b"old guide",
    "app.js": b"0123456789",
    "404.html": b"old miss",
    "_redirects": b"/manual /guide/",
    "_headers": b"/*\n  Cache-Control: max-age=9999\n  CDN-Cache-Control: max-age=9999\n"
    b"  X-Robots-Tag: all\n  ! Referrer-Policy\n  X-Flavour: rye\n",
}
DIGEST = artifact_of(OLD).digest


@pytest.fixture
async def address(gateway):
    site = new_site(gateway.storage)
    await publish_flat(site, OLD)
    await publish(site, {"index.html": b"live"})
    return site.address


async def test_a_preview_has_the_sites_lookup_rules_and_ranges_and_stays_private(gateway, address):
    root = link_to(address, DIGEST)
    expected = {
        root: (200, b"old home", None),
        root[:-1]: (308, b"", root),
        root + "guide": (308, b"", root + "guide/"),
        root + "manual": (301, b"", root + "guide/"),
        root + "_headers": (404, b"old miss", None),
        root + "app.js": (206, b"23", None),
    }
    for path, outcome in expected.items():
        reply = await gateway.http.get(
            path, headers={"range": "bytes=2-3"} if ".js" in path else {}
        )
        assert (reply.status_code, reply.content, reply.headers.get("location")) == outcome
        names = ("cache-control", "x-robots-tag", "referrer-policy", "cdn-cache-control")
        private = ["no-store", "noindex, nofollow", "no-referrer", None]
        assert list(map(reply.headers.get, names)) == private
    assert reply.headers["x-flavour"] == "rye"


async def test_an_expired_altered_or_foreign_link_shows_nothing(gateway, address):
    root = link_to(address, DIGEST)
    altered = [
        root[:index] + ("1" if letter != "1" else "2") + root[index + 1 :]
        for index, letter in enumerate(root)
        if index
    ]
    respelt = [root[:-2] + chr(ord(root[-2]) + 1) + "/", root[:-1] + "=/"]
    twin = link_to(Address(address.key8, "twin"), DIGEST)
    others = [
        link_to(address, DIGEST, clock=lambda: time.time() - 60),
        link_to(address, DIGEST, "another secret, of the same length or so"),
        twin.replace("/twin/", "/docs/"),
        root.replace("/docs/", "/twin/"),
    ]
    for path in altered + respelt + others:
        reply = await gateway.http.get(path)
        assert (reply.status_code, reply.json()["error"]) == (404, "not_found"), path


async def test_a_link_that_has_been_followed_still_expires(gateway, address, monkeypatch):
    root = link_to(address, DIGEST)
    assert [(await gateway.http.get(root)).status_code for _ in range(3)] == [200] * 3
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await gateway.http.get(root)).status_code == 404


async def test_a_link_outlasts_a_rotation_while_the_old_secret_is_kept(
    tmp_path, store, clock, address
):
    old = "the secret that this gateway had before"
    async with running_gateway(tmp_path / "b", store, clock, OBJECT_PROXY_SECRET_PREVIOUS=old) as b:
        assert (await b.http.get(link_to(address, DIGEST, old))).content == b"old home"


async def test_a_store_failure_is_no_miss_and_logs_no_signature(gateway, address, store, caplog):
    root, store.before = link_to(address, DIGEST), fail
    assert (await gateway.http.get(root)).status_code == 502
    assert (address.path in caplog.text, root[-44:-1] in caplog.text) == (True, False)
