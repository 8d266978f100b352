"""The fast path, against the same app on an unmodified uvicorn."""

import asyncio
import base64
import random
import socket
import uuid
from contextlib import asynccontextmanager
from types import SimpleNamespace

import h11
import httpx
import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.app import open_gateway
from gateway.publishing.actions.settings import protect
from gateway.server.worker import accepting
from signer import Grant, Signer
from tests.support.gateways import SECRET, eventually, exchange, settings_for
from tests.support.recogniser import RECOGNISER, assert_the_parser_agrees
from tests.support.sites import OwnedSite, cookie_in, delete, new_site, own_host, publish
from tests.support.stores import put

pytestmark = pytest.mark.anyio


RULES = {
    "_redirects": b"""
        https://y/about /guide/ 301!
        /about id=:id /guide/:id 302!
        /guide /about 302! Language=de
        /old /about
        /app/* /index.html 200
    """,
    "_headers": b"https://y/*\n  X-Host: y\n/shared.js\n  Access-Control-Allow-Origin: *",
}
RANGES = [
    "Range: bytes=0-3",
    "range:bytes=-9 ",
    "Range: bytes=7-",
    "Range: junk",
    "Range: bytes=99999-",
]
PATHS = ["guide", "guide/", "about", "about/", "ABOUT", "empty.txt", "absent", "old", "/./about"]
PATHS += ["app/route", "app/data.json", "twin.txt"]


def files(revision):
    return (
        (RULES if revision % 3 else {})
        | {
            "twin.txt": b"about",
            "index.html": b"<p>Revision %d</p>" % revision * 40,
            "guide/index.html": b"guide",
            "about.html": b"about",
            "empty.txt": b"",
            "shared.js": b"let text = 1;\n" * 3000,
        }
        | ({"404.html": b"lost"} if revision % 2 else {})
    )


@asynccontextmanager
async def plain_uvicorn(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            app, lifespan="off", log_config=None, server_header=False, ws="none"
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def both_servers(tmp_path, store, clock, budget=2**20):
    async with open_gateway(settings_for(tmp_path / "data"), store, clock) as gateway:
        reached, decided = [], []

        def decide(visit):
            decided.append(visit.path)
            return gateway.public.decide(visit)

        async def counted(scope, receive, send):
            reached.append(scope["raw_path"])
            await gateway.app(scope, receive, send)

        public = SimpleNamespace(
            route=gateway.public.route, decide=decide, answer=gateway.public.answer
        )
        served = SimpleNamespace(
            app=counted, replay_budget=budget, public=public, proxy=gateway.proxy
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with (
                accepting(served, listener, clock=clock) as stats,
                plain_uvicorn(gateway.app) as plain,
            ):
                yield SimpleNamespace(
                    fast=listener.getsockname()[1],
                    plain=plain,
                    reached=reached,
                    decided=decided,
                    stats=stats,
                    site=new_site(gateway.storage),
                )


async def converse(port, bursts):
    """Send each burst of requests in one write, and read its answers before the next."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answers, unread = [], b""
    try:
        for burst in bursts:
            writer.write(b"".join(burst))
            for request in burst:
                answer, unread = await read_answer(reader, request, unread)
                answers.append(answer)
                if (b"connection", b"close") in answer[1]:
                    return answers, unread + await reader.read()
        return answers, unread
    finally:
        writer.close()


async def read_answer(reader, request, unread):
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method=request.split()[0], target="/", headers=[("host", "x")]))
    if unread:
        client.receive_data(unread)
    body = b""
    while not isinstance(event := client.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            client.receive_data(await asyncio.wait_for(reader.read(2**16), 20))
        elif isinstance(event, h11.Response):
            head = event
        else:
            body += event.data
    headers = [(name, b"" if name == b"date" else value) for name, value in head.headers]
    return (head.status_code, headers, body), client.trailing_data[0]


def get(path, *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", "Host: x", *headers, "", ""]).encode()


def random_request(dice, root, etags, focus, last):
    def pick(usual, *rare):
        return dice.choice(rare) if dice.random() < 0.15 else usual

    method = pick("GET", "HEAD", "HEAD", "POST")
    path = dice.choice(["", "shared.js", *focus])
    version = pick("1.1", "1.0") if last else "1.1"
    lines = [
        f"{method} {root}{path}{pick('', '?', '?id=1', '?id=2', '?a#b')} HTTP/{version}",
        pick("Host: x", "Host: y", "Host: y", "Host: x\r\nHost: y", ""),
        pick("", "Accept: text/html", "Accept: text/html", "Accept: */*", "Cookie: a=\xe9"),
        pick("", "Accept-Language: de", "Accept-Language: de", "Accept-Language: en"),
        pick("", "Accept-Encoding: br", "accept-encoding: gzip", "Accept-Encoding:"),
        pick(
            "",
            f"If-None-Match: {dice.choice(etags)}",
            "If-None-Match: *",
            "If-Modified-Since: Sat, 01 Jan 2101 00:00:00 GMT",
        ),
        pick("", f"If-Match: {dice.choice(etags)}", f"If-Range: {dice.choice(etags)}"),
        dice.choice(["", "", "", *RANGES]) if path == "shared.js" else pick("", *RANGES),
        pick("", "Connection: keep-alive", "Connection: close" if last else "ACCEPT-ENCODING: br"),
    ]
    smuggled = get(root + "about").decode()
    framing, body = pick(
        ("", ""),
        ("Content-Length: 0", ""),
        (f"Content-Length: {len(smuggled)}", smuggled),
        ("Transfer-Encoding: chunked", "2\r\nhi\r\n0\r\n\r\n"),
    )
    return ("\r\n".join(filter(None, [*lines, framing])) + "\r\n\r\n" + body).encode("latin-1")


@pytest.mark.parametrize("seed", range(3))
async def test_the_fast_path_answers_as_the_plain_app_does(
    tmp_path, store, clock, seed, monkeypatch
):
    monkeypatch.setattr("gateway.public.bodies._POPULAR_USES", 10**9)  # It would change ETags.
    dice, etags, sent = random.Random(seed), ['"none"'], 0
    async with both_servers(tmp_path, store, clock) as servers:
        site = servers.site
        for step in range(150):
            if step % 30 == 0:
                await (delete(site) if step == 90 else publish(site, files(step // 30)))
            elif dice.random() < 0.05:
                clock.now += 60
            elif step % 10 == 5:
                clock.now += 1.25  # This is never enough for a recheck to change `Age` in mid-step.
            if step % 10 == 0:
                focus = dice.sample(PATHS, 2) * 2  # With few paths at a time, many are replays.
            sizes = [dice.choice([1, 1, 1, 1, 3]) for _ in range(5)]
            bursts = [
                [
                    random_request(dice, site.address.path, etags[-3:], focus, last=False)
                    for _ in range(n)
                ]
                for n in sizes
            ] + [[random_request(dice, site.address.path, etags[-3:], focus, last=True)]]
            expected = await converse(servers.plain, bursts)
            assert await converse(servers.fast, bursts) == expected, bursts
            etags += [dict(head).get(b"etag", b'""').decode() for _, head, _ in expected[0]]
            sent += sum(sizes) + 1
        replayed = sent - len(servers.reached) - len(servers.decided)
        assert min(replayed, len(servers.decided)) > 20


async def test_queries_cookies_and_other_sites_writes_cost_no_decision(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, files(1))
        root = servers.site.address.path
        await converse(servers.fast, [[get(f"{root}?v")]] * 3)
        await publish(OwnedSite(servers.site.records, "e" * 64), files(2))
        servers.decided.clear()
        visits = [[get(f"{root}?v={n}", f"Cookie: id={n}")] for n in range(50)]
        answers, _ = await converse(servers.fast, visits)
        assert ({body for *_, body in answers}, servers.decided) == ({files(1)["index.html"]}, [])


async def test_a_private_sites_replays_ignore_other_cookies_and_reach_whom_the_app_admits(
    tmp_path, store, clock
):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, files(1))
        await servers.site.do(protect, "open sesame")
        host, dice = b"Host: " + own_host(servers.site.address).encode(), random.Random(0)
        right, wrong = (
            "Authorization: Basic " + base64.b64encode(each).decode()
            for each in (b":open sesame", b":open barley")
        )

        def request(*headers):
            return [get("/shared.js", *filter(None, headers)).replace(b"Host: x", host)]

        [(_, headers, _)], _ = await converse(servers.fast, [request(right)])
        cookie = dict(headers)[b"set-cookie"].partition(b";")[0].decode()
        await converse(
            servers.fast, [request(each, f"Cookie: {cookie}") for each in ("", right)] * 3
        )
        servers.decided.clear()
        visits = [request(f"Cookie: id={n}; {cookie}") for n in range(50)]
        visits += [request(right), request(right, f"Cookie: {cookie}")]
        answers, _ = await converse(servers.fast, visits)
        assert ({status for status, *_ in answers}, servers.decided) == ({200}, [])

        cookies = ["", f"cookie:{cookie} ", f"Cookie: a\r\nCOOKIE: {cookie}", f"Cookie: {cookie}0"]
        choices = [["", right, wrong], [*cookies, f"Referer: ; {cookie}"], ["", RANGES[0]]]
        bursts = [request(*map(dice.choice, choices)) for _ in range(300)]
        assert await converse(servers.fast, bursts) == await converse(servers.plain, bursts)


async def test_an_empty_query_does_not_answer_for_other_queries(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, files(1))
        about = f"{servers.site.address.path}about"
        await converse(servers.fast, [[get(f"{about}?")]] * 3)
        [(status, *_)], _ = await converse(servers.fast, [[get(f"{about}?id=7")]])
        assert status == 302


async def test_every_route_of_an_application_is_replayed(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, files(1))
        routes = [[get(f"{servers.site.address.path}app/{n}")] for n in range(100)]
        await converse(servers.fast, routes * 3)
        servers.decided.clear()
        answers, _ = await converse(servers.fast, routes)
        assert ({status for status, *_ in answers}, servers.decided) == ({200}, [])


async def test_any_range_of_a_cached_file_is_replayed(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, {"clip": (body := bytes(range(256)) * 200)})
        url = servers.site.address.path + "clip"
        await converse(servers.fast, [[get(url, "Range: bytes=0-0")]] * 3)
        servers.decided.clear()
        asked = [[get(url, f"Range: bytes={n}-{n * 999}")] for n in range(50)]
        answers, _ = await converse(servers.fast, asked)
        assert [part for *_, part in answers] == [body[n : n * 999 + 1] for n in range(50)]
        assert servers.decided == []


async def test_a_request_behind_one_that_waits_for_the_store_keeps_its_place(
    tmp_path, store, clock
):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, {"cold": b"first"})
        store.before = lambda *_: asyncio.sleep(0.05)
        reader, writer = await asyncio.open_connection("127.0.0.1", servers.fast)
        writer.write(get(servers.site.address.path + "cold"))
        await asyncio.sleep(0.02)
        writer.write(get("/healthz", "Connection: close"))
        replies = await reader.read()
        writer.close()
        assert (replies.count(b"first"), replies.endswith(b'{"ok":true}')) == (1, True)


async def test_misses_of_one_size_keep_their_own_pages(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, {"a/404.html": b"first", "b/404.html": b"other"})
        misses = [[get(f"{servers.site.address.path}{folder}/x")] for folder in "ab"]
        answers, _ = await converse(servers.fast, misses * 5)
        assert [body for *_, body in answers] == [b"first", b"other"] * 5


MISS_FILES = {
    **{f"many/{number}.html": b"" for number in range(300)},  # The index has several pages.
    **{path: path.encode() for path in ["a.html", "B/index.html", "b/c.js", "caf\u00e9.html"]},
    "app-0123abcd.js": b"replaced later",
}
MISS_SITES = {
    "bare": {},
    "404 pages": {"404.html": b"lost", "b/404.html": b"lost in b", "B/x/404.html": b"lost in B"},
    "rules": {
        "404.html": b"lost",
        "_headers": b"/*\n  X-All: 1\n/x/*\n  X-Some: 1\nhttps://y/old/*\n  X-Host: 1",
        "_redirects": b"""
            /old/x /a
            /7/* id=:id /a 302
            /y /a 302 Language=de
            /b/x/* /a.html 410
            /y/:name /b/:name 404
            https://y/x/y /a
        """,
    },
    "a rule for 404s": {"lost.html": b"lost", "_redirects": b"/old /a\n/* /lost.html 404"},
    "an application": {"index.html": b"app", "_redirects": b"/* /index.html 200"},
}
SEGMENTS = ["a", "A", "b", "B", "x", "y", "old", "many", "7", "7.html", "c.js", "404.html", ""]
SEGMENTS += ["d.json", "e.png"]
SEGMENTS += ["caf%C3%A9", "cafe%CC%81", "%61", "%FF", ".", "..", "app-0123abcd.js", "_redirects"]


@pytest.mark.parametrize("name", MISS_SITES)
async def test_a_shared_404_reaches_only_the_paths_that_the_app_gives_it(
    tmp_path, store, clock, name
):
    dice, site_files = random.Random(name), MISS_FILES | MISS_SITES[name]
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, site_files)
        site_files["app-4567cdef.js"] = site_files.pop("app-0123abcd.js")
        await publish(servers.site, site_files)
        await publish(other := OwnedSite(servers.site.records, "e" * 64), {"x": b"another's"})
        root, own = servers.site.address.path, own_host(servers.site.address)
        places = [("x", root), ("y", root), (own, "/"), (own, root), ("x", other.address.path)]

        def request(host, root):
            names = [*SEGMENTS, *(dice.randbytes(2).hex() for _ in range(8))]
            path = root + "/".join(dice.choices(names, k=dice.choice([1, 1, 2, 3])))
            path = dice.choice([path] * 30 + [root[:-1] or "/"]) + dice.choice(["", "", "?id=1"])
            lines = dice.choices(
                ["Cookie: a", "Accept-Language: de", "Range: bytes=0-1"], [8, 4, 1]
            )
            asked = get(path, *lines).replace(b"Host: x", b"Host: " + host.encode())
            return [asked.replace(b"GET", dice.choice([b"GET"] * 9 + [b"HEAD"]), 1)]

        for _ in range(12):
            clock.now += 60  # Another kind of miss may then be the shared one.
            focus = dice.sample(places, 2)
            bursts = [request(*dice.choice(focus)) for _ in range(100)]
            expected = await converse(servers.plain, bursts)
            answers = await converse(servers.fast, bursts)
            for burst, answer, wanted in zip(bursts, answers[0], expected[0], strict=True):
                assert answer == wanted, burst
        assert len(servers.decided) < 1150


@pytest.mark.parametrize("name", ["bare", "404 pages", "rules", "a rule for 404s"])
async def test_new_missing_paths_cost_no_decision(tmp_path, store, clock, name):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, MISS_FILES | MISS_SITES[name])
        root = servers.site.address.path

        async def is_shared():
            servers.decided.clear()
            paths = ["{}.php", "wp-content/{}/a.txt?v=1", ".git/{}", "many/{}/", "%E6%BC%A2{}"]
            misses = [[get(root + path.format(uuid.uuid4()))] for path in paths * 4]
            answers, _ = await converse(servers.fast, misses)
            return ({status for status, *_ in answers}, servers.decided) == ({404}, [])

        await eventually(is_shared)


async def test_a_private_sites_shared_404_needs_its_password(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, {"404.html": b"private"})
        await servers.site.do(protect, "open sesame")
        url = f"http://127.0.0.1:{servers.fast}"
        async with httpx.AsyncClient(headers={"host": own_host(servers.site.address)}) as http:
            cookie = {"cookie": cookie_in(await http.get(url, auth=("", "open sesame")))}
            replies = [await http.get(f"{url}/x{n}", headers=cookie) for n in range(4)]
            assert (replies[-1].content, "x3" in servers.decided) == (b"private", False)
            assert (await http.get(f"{url}/x9")).status_code == 401


async def test_replays_stay_within_their_budget(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock, budget=20_000) as servers:
        await publish(servers.site, {f"{n}.txt": b"%d" % n * 500 for n in range(30)})
        pages = [[get(f"{servers.site.address.path}{n}.txt")] for n in range(30)]
        await converse(servers.fast, pages * 3)
        assert 10_000 < servers.stats.size() <= 20_000


@pytest.mark.parametrize("header", ["If-None-Match", "If-Range", "Range", "Accept-Encoding"])
async def test_made_up_paths_and_headers_displace_no_replay(tmp_path, store, clock, header):
    async with both_servers(tmp_path, store, clock, budget=20_000) as servers:
        await publish(servers.site, files(1))
        root = servers.site.address.path
        await converse(servers.fast, [[get(root)]] * 3)
        servers.decided.clear()
        made_up = [[get(f"{root}app/{n}", f'{header}: "{n}"')] for n in range(50)]
        await converse(servers.fast, [*made_up, [get(root)]])
        assert "" not in servers.decided


PIECES = [b"\r\n", b"\r", b"\n", b" ", b"\t", b":", b"\0", b"#", b"a", b"\xff", b"\r\n\r\n"]
PIECES += [b"\r\n%s" % line for line in (b"Content-Length: 1", b"Connection: close", b"Upgrade: a")]
PIECES += [b"\r\n%s" % line for line in (b"Connection: upgrade", b"Transfer-Encoding: chunked")]
PIECES += [b"\r\nContent-Length: 0", b"\r\nProxy-Connection: close", b"\r\n x", b"0\r\n\r\n"]


PLACES = st.integers(0, 60) | st.sampled_from([-4, -2, 999])  # The last are at a line's end.


@settings(max_examples=3000)
@given(st.lists(st.tuples(PLACES, st.sampled_from(PIECES)), max_size=3))
def test_a_plain_read_is_one_whole_kept_alive_request_to_the_real_parser(edits):
    data = get("/p/a?b", "Connection: keep-alive")
    for position, piece in edits:
        data = data[:position] + piece + data[position:]
    assert_the_parser_agrees(data)
    assert edits or RECOGNISER.read(data)


async def test_signed_reads_are_answered_as_the_plain_app_does(tmp_path, store, real_store, clock):
    signer, dice = Signer(SECRET), random.Random(0)
    objects = {"q/small": b"x" * 4096, "q/large": bytes(300_000), "q/empty": b"", "up/é": b"up"}

    def request():
        key, method = dice.choice([*objects, "q/absent"]), dice.choice(["GET"] * 5 + ["HEAD"])
        url = signer.sign(Grant(method, key, signer.expiry())) + dice.choice(["", "", "", "0"])
        headers = dice.sample(["Cookie: a", 'If-Range: "old"', *RANGES], dice.choice([0, 1, 1, 2]))
        return method.encode() + get(url, *headers).removeprefix(b"GET")

    async with both_servers(tmp_path, store, clock) as servers:
        for key, body in objects.items():
            await put(real_store, key, body, metadata={"name": "é"})
        bursts = [[request() for _ in range(dice.choice([1, 1, 1, 3]))] for _ in range(150)]
        assert await converse(servers.fast, bursts) == await converse(servers.plain, bursts)

        servers.reached.clear()
        store.calls.clear()
        urls = [signer.sign(Grant("GET", key, signer.expiry())) for key in objects]
        await converse(servers.fast, [[get(url)] for url in urls])
        assert (servers.reached, store.reads("")) == ([b"/o/q%2Flarge"], [*objects])


async def test_stored_metadata_cannot_add_a_header(tmp_path, store, real_store, clock):
    signer = Signer(SECRET)
    async with both_servers(tmp_path, store, clock) as servers:
        await put(real_store, "q/a", b"x", metadata={"name": "a\r\nset-cookie: b"})
        url = signer.sign(Grant("GET", "q/a", signer.expiry()))
        assert await exchange(servers.fast, get(url)) == b""
