"""No request without the password gets a byte of a private site."""

import asyncio
import base64
import itertools
import threading

import pytest

from gateway.public.heads import LIFETIME_SECONDS
from gateway.public.passwords import FREE_GUESSES, SECONDS_PER_GUESS
from gateway.publishing.actions.domains import add_domain
from gateway.publishing.actions.settings import protect, unprotect
from gateway.site.keys import LEDGER
from gateway.site.password import PasswordHash
from tests.support.api import refusal, site_of
from tests.support.gateways import eventually, exchange, running_gateway
from tests.support.sites import cookie_header, cookie_in, new_site, own_host, publish, visit
from tests.support.stores import WatchedStore, fail, get, nothing, put

pytestmark = pytest.mark.anyio

PASSWORD = "süß: a long password"
RIGHT, WRONG = ("anyone", PASSWORD), ("anyone", "another password")
OLD_ASSET = "assets/app-B2xYz9Qd.js"
FILES = {
    "index.html": b"secret home",
    "guide/index.html": b"secret guide",
    "large.bin": b"secret" * 400_000,
    "404.html": b"secret miss",
    "assets/app-Ck3mW7pL.js": b"secret script, rebuilt",
    "_redirects": b"/old /secret-target",
    "_headers": b"/*\n  X-Note: secret\n  Access-Control-Allow-Origin: *\n"
    b"/large.bin\n  Cache-Control: public, s-maxage=900, max-age=600\n"
    b"  CDN-Cache-Control: max-age=900",
}
# Each has its method, path and headers, and the status that it gets with the password.
REQUESTS = [
    ("GET", "", {}, 200),
    ("HEAD", "", {}, 200),
    ("GET", "", {"if-none-match": "*"}, 304),
    ("GET", "", {"range": "bytes=0-5"}, 206),
    ("GET", "", {"range": "bytes=900-"}, 416),
    ("GET", "", {"connection": "close"}, 200),
    ("GET", "guide", {}, 308),
    ("GET", "old", {}, 301),
    ("GET", "absent", {}, 404),
    ("GET", "large.bin", {}, 200),
    ("OPTIONS", "", {"origin": "http://a.example", "access-control-request-method": "GET"}, 204),
]


@pytest.fixture
async def site(gateway, api, scrypts):
    site = site_of(gateway, api)
    await publish(site, {"index.html": b"secret", OLD_ASSET: b"secret script"})
    await publish(site, FILES)
    return site


@pytest.fixture
def home(site):
    return f"http://{own_host(site.address)}/"


def shows_nothing(reply):
    return b"secret" not in reply.content + repr(reply.headers).encode()


async def test_every_address_asks_for_the_password(gateway, api, site, home):
    await add_domain(site.records, "www.example.test", "/".join(site.address))
    named, version = (await api.preview("pr-1", FILES)).json()["preview"], await api.version(2)
    own = [home, "http://www.example.test/", named["ownUrl"], version["urls"]["ownPreviewUrl"]]
    shared = [gateway.url + site.address.path, named["url"], version["urls"]["previewUrl"]]
    for root in (own + shared) * 3:  # The fast path now has what it may repeat.
        assert (await visit(gateway, root)).content == b"secret home"
    await site.do(protect, PASSWORD)

    for root, (method, path, headers, status) in itertools.product(own, REQUESTS):
        for _ in range(3):
            reply = await visit(gateway, root + path, method, headers, auth=RIGHT)
            directives = reply.headers["cache-control"].split(", ")
            assert (reply.status_code, directives[0]) == (status, "private"), (root, path)
            assert not {"public", "s-maxage=900"}.intersection(directives)
            assert "cdn-cache-control" not in reply.headers
        for auth in (None, WRONG):
            reply = await visit(gateway, root + path, method, headers, auth=auth)
            assert (reply.status_code, shows_nothing(reply)) == (401, True), (root, path)
            assert reply.headers["www-authenticate"].startswith("Basic ")
            assert reply.headers["cache-control"].endswith("no-store")

    for root, (method, path, headers, _) in itertools.product(shared, REQUESTS):
        reply = await visit(gateway, root + path, method, headers, auth=RIGHT)
        assert (reply.status_code, shows_nothing(reply)) == (307, True), (root, path)
        assert "www-authenticate" not in reply.headers
    for root, target in zip(shared, own[1:], strict=True):
        location = (await gateway.http.get(root + "guide/?a=b")).headers["location"]
        target = target.replace(".test/", f".test:{gateway.port}/")
        assert f"http:{location}" == f"{target}guide/?a=b"


async def test_an_open_tabs_files_need_it_too(gateway, site, home):
    await site.do(protect, PASSWORD)
    for _ in range(3):
        reply = await visit(gateway, home + OLD_ASSET, auth=RIGHT)
        assert reply.content == b"secret script"
    assert reply.headers["cross-origin-resource-policy"] == "same-origin"
    assert (await visit(gateway, home + OLD_ASSET)).status_code == 401
    await site.do(unprotect)
    assert (await visit(gateway, home + OLD_ASSET)).status_code == 404


async def test_a_site_without_an_origin_of_its_own_is_not_served(gateway, site):
    await site.do(protect, PASSWORD)
    reply = await visit(gateway, f"http://far.example{site.address.path}", auth=RIGHT)
    assert (reply.status_code, shows_nothing(reply)) == (403, True)


async def test_malformed_and_repeated_credentials_are_refused(gateway, site):
    await site.do(protect, PASSWORD)
    right = base64.b64encode(":".join(RIGHT).encode())
    start = b"GET / HTTP/1.1\r\nhost: %s\r\n" % own_host(site.address).encode()

    async def status(*values):
        lines = b"".join(b"Authorization: %s\r\n" % value for value in values)
        reply = await exchange(gateway.port, start + lines + b"connection: close\r\n\r\n")
        return int(reply.split()[1])

    assert await status(b"basic  " + right) == 200
    for value in (b"", b"Basic", b"Basic a", b"Basic /w==", b"Basic Og==", b"Bearer " + right):
        assert await status(value) == 401, value
    assert await status(b"Basic " + right, b"Basic " + right) == 401


async def test_it_is_set_before_a_publication_changed_and_removed(
    gateway, api, real_store, scrypts
):
    site = site_of(gateway, api)
    home = f"http://{own_host(site.address)}/"

    async def statuses():
        return [
            (await visit(gateway, home, auth=each)).status_code for each in (None, RIGHT, WRONG)
        ]

    assert refusal(await api.call("DELETE", "/sites/docs/password")) == (404, "NOT_FOUND")
    for bad in ("short", "two\nlines of it", "a" * 201):
        reply = await api.call("PUT", "/sites/docs/password", {"password": bad})
        assert (refusal(reply), bad in reply.text) == ((400, "BAD_REQUEST"), False)
    decomposed = PASSWORD.replace("ü", "u\u0308")
    reply = (await api.call("PUT", "/sites/docs/password", {"password": decomposed})).json()
    assert (reply["protected"], reply["live"]) == (True, False)
    assert b"long password" not in await get(real_store, LEDGER(*site.address))
    await publish(site, FILES)
    await api.delete(1)
    await publish(site, FILES)
    assert [await statuses() for _ in range(3)] == [[401, 200, 401]] * 3
    await site.do(protect, WRONG[1])
    assert await statuses() == [401, 401, 200]
    assert not (await api.call("DELETE", "/sites/docs/password")).json()["protected"]
    assert await statuses() == [200, 200, 200]


async def test_a_second_gateway_follows_and_fails_closed(tmp_path, real_store, clock, site, home):
    store = WatchedStore(real_store)

    async def fail_ledgers(_, key):
        await (fail if key.startswith("ledger/") else nothing)()

    async with running_gateway(tmp_path / "second", store, clock) as second:
        assert [(await visit(second, home)).status_code for _ in range(3)] == [200] * 3
        await site.do(protect, PASSWORD)
        clock.now += LIFETIME_SECONDS
        for store.before, status in ((fail, 502), (fail_ledgers, 502), (nothing, 401)):
            reply = await visit(second, home)
            assert (reply.status_code, shows_nothing(reply)) == (status, True)
        await put(real_store, LEDGER(*site.address), b'{"password":{}}')
        clock.now += LIFETIME_SECONDS
        assert (await visit(second, home)).status_code == 502


async def test_a_visit_during_the_first_publication_sees_the_password(
    tmp_path, gateway, real_store, clock, scrypts
):
    site, store = new_site(gateway.storage), WatchedStore(real_store)

    async def protect_and_publish(_, key):
        if key == site.address.head_key:
            await site.do(protect, PASSWORD)
            await publish(site, FILES)

    store.before = protect_and_publish
    async with running_gateway(tmp_path / "second", store, clock) as second:
        assert (await visit(second, f"http://{own_host(site.address)}/")).status_code == 401


@pytest.mark.parametrize(
    ("guesser", "neighbour"), [("192.0.2.1", "192.0.2.1"), ("2001:db8::1", "2001:db8::2")]
)
async def test_a_guesser_is_locked_out_even_from_replays_and_nobody_else_is(
    tmp_path, store, clock, site, home, scrypts, guesser, neighbour
):
    await site.do(protect, PASSWORD)
    async with running_gateway(tmp_path / "b", store, clock, trusted_proxy="127.0.0.1") as proxied:

        async def status(client, password, **headers):
            headers["x-forwarded-for"] = client
            return (await visit(proxied, home, headers=headers, auth=("", password))).status_code

        assert {await status("192.0.2.9", PASSWORD) for _ in range(3)} == {200}
        assert {await status(guesser, "outdated") for _ in range(30)} == {401}
        guesses = [await status(guesser, f"guess {number}") for number in range(FREE_GUESSES)]
        assert guesses == [401] * (FREE_GUESSES - 1) + [429]
        assert await status(neighbour, PASSWORD) == 429
        assert await status(neighbour, PASSWORD, connection="close") == 429
        assert await status("192.0.2.9", PASSWORD) == 200
        clock.now += SECONDS_PER_GUESS
        assert await status(guesser, PASSWORD) == 200
    assert len(scrypts) == 2  # One made the hash, and one checked the first visit.


async def test_the_cookie_admits_only_its_holder_whatever_others_guess(gateway, site, home):
    await site.do(protect, PASSWORD)
    await publish(other := new_site(gateway.storage), FILES)
    await other.do(protect, PASSWORD)
    cookie = cookie_in(await visit(gateway, home, auth=RIGHT))
    foreign = cookie_in(await visit(gateway, f"http://{own_host(other.address)}/", auth=RIGHT))
    name = cookie.partition("=")[0]
    forged = [foreign, f"{name}=", cookie[:-1], f"a={cookie}", cookie.lower(), f"x{cookie}"]
    for number in range(FREE_GUESSES):
        await visit(gateway, home, auth=("", f"guess {number}"))

    cases = itertools.product(REQUESTS, [(None, 401), (RIGHT, 429), (WRONG, 429)])
    for (method, path, headers, status), (auth, refused) in cases:
        for _ in range(3):  # The fast path now has what it may repeat.
            held = headers | cookie_header([*forged, cookie])
            reply = await visit(gateway, home + path, method, held, auth=auth)
            assert reply.status_code == status
        for lacking in (cookie_header(forged), {"x-cookie": f"a=b; {cookie}"}):
            reply = await visit(gateway, home + path, method, headers | lacking, auth=auth)
            assert (reply.status_code, shows_nothing(reply)) == (refused, True), (path, auth)
            assert "set-cookie" not in reply.headers


async def test_the_cookie_works_on_every_gateway_until_the_password_changes(
    tmp_path, gateway, real_store, clock, site, home, scrypts
):
    await site.do(protect, PASSWORD)
    replies = [await visit(gateway, home, auth=RIGHT) for _ in range(4)]
    (cookie,) = {cookie_in(reply) for reply in replies}

    async def statuses(each):
        headers = cookie_header([cookie])
        return {(await visit(each, home, headers=headers)).status_code for _ in range(3)}

    async with running_gateway(tmp_path / "second", real_store, clock) as second:
        assert (await statuses(gateway), await statuses(second), len(scrypts)) == ({200}, {200}, 2)
        await site.do(protect, PASSWORD + " anew")
        assert await statuses(gateway) == {401}
        clock.now += LIFETIME_SECONDS
        assert await statuses(second) == {401}


async def test_slow_checks_are_bounded_and_hold_up_no_other_site(gateway, site, home, monkeypatch):
    await site.do(protect, PASSWORD)
    await publish(other := new_site(gateway.storage), {"index.html": b"public"})
    may_finish = threading.Event()
    monkeypatch.setattr(PasswordHash, "matches", lambda *_: not may_finish.wait(20))
    guesses = [
        asyncio.create_task(visit(gateway, home, auth=("", f"guess {number}")))
        for number in range(2 * FREE_GUESSES)
    ]

    async def half_are_refused():
        return sum(guess.done() for guess in guesses) == FREE_GUESSES

    try:
        await eventually(half_are_refused)
        assert (await gateway.http.get(other.address.path)).content == b"public"
    finally:
        may_finish.set()
    statuses = sorted(reply.status_code for reply in await asyncio.gather(*guesses))
    assert statuses == [401] * FREE_GUESSES + [429] * FREE_GUESSES
