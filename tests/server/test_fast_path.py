"""The fast path, against the same app on an unmodified uvicorn."""

import asyncio
import random
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import h11
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st

from gateway.app import open_gateway
from gateway.server.fast_path import key_of
from gateway.server.worker import accepting
from tests.support.gateways import settings_for
from tests.support.recogniser import assert_the_parser_agrees
from tests.support.sites import delete, new_site, publish

pytestmark = pytest.mark.anyio


def files(revision):
    return {
        "index.html": b"<p>Revision %d</p>" % revision * 40,
        "guide/index.html": b"guide",
        "about.html": b"about",
        "empty.txt": b"",
        "shared.js": b"let text = 1;\n" * 3000,
    } | ({"404.html": b"lost"} if revision % 2 else {})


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
        reached = []

        async def counted(scope, receive, send):
            reached.append(scope["raw_path"])
            await gateway.app(scope, receive, send)

        served = SimpleNamespace(app=counted, replay_budget=budget)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with (
                accepting(served, listener, clock=clock),
                plain_uvicorn(gateway.app) as plain,
            ):
                yield SimpleNamespace(
                    fast=listener.getsockname()[1],
                    plain=plain,
                    reached=reached,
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


def random_request(dice, root, etags, last):
    def pick(usual, *rare):
        return dice.choice(rare) if dice.random() < 0.15 else usual

    method = pick("GET", "HEAD", "HEAD", "POST")
    path = pick(dice.choice(["", "shared.js"]), "guide", "about", "empty.txt", "absent")
    version = pick("1.1", "1.0") if last else "1.1"
    lines = [
        f"{method} {root}{path}{pick('', '?', '?v=1', '?a#b')} HTTP/{version}",
        "Host: x",
        pick("", "Accept: text/html", "Cookie: a=\xe9"),
        pick("", "Accept-Encoding: br", "accept-encoding: gzip", "Accept-Encoding:"),
        pick("", f"If-None-Match: {dice.choice(etags)}", "If-None-Match: *"),
        pick("", "Range: bytes=0-3", "Range: junk", f"If-Match: {dice.choice(etags)}"),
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
async def test_the_fast_path_answers_as_the_plain_app_does(tmp_path, store, clock, seed):
    dice, etags, sent = random.Random(seed), ['"none"'], 0
    async with both_servers(tmp_path, store, clock) as servers:
        site = servers.site
        for step in range(150):
            if step % 30 == 0:
                await (delete(site) if step == 90 else publish(site, files(step // 30)))
            elif dice.random() < 0.05:
                clock.now += 60
            elif step % 10 == 5:
                clock.now += 1.25  # never far enough for a recheck to change `Age` in mid-step
            sizes = [dice.choice([1, 1, 1, 1, 3]) for _ in range(5)]
            bursts = [
                [random_request(dice, site.address.path, etags[-3:], last=False) for _ in range(n)]
                for n in sizes
            ] + [[random_request(dice, site.address.path, etags[-3:], last=True)]]
            expected = await converse(servers.plain, bursts)
            assert await converse(servers.fast, bursts) == expected, bursts
            etags += [dict(head).get(b"etag", b'""').decode() for _, head, _ in expected[0]]
            sent += sum(sizes) + 1
        assert sent - len(servers.reached) > 100  # the fast path did take part


async def test_queries_and_other_sites_writes_do_not_reach_the_app(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, files(1))
        root = servers.site.address.path
        await converse(servers.fast, [[get(root)]])
        await publish(new_site(servers.site.namespace.storage), files(2))
        answers, _ = await converse(servers.fast, [[get(f"{root}?v={n}")] for n in range(50)])
        assert {body for *_, body in answers} == {files(1)["index.html"]}
        assert len(servers.reached) == 1


async def test_replays_stay_within_their_budget(tmp_path, store, clock):
    async with both_servers(tmp_path, store, clock, budget=20_000) as servers:
        await publish(servers.site, {f"{n}.txt": b"%d" % n * 500 for n in range(30)})
        pages = [[get(f"{servers.site.address.path}{n}.txt")] for n in range(30)]
        await converse(servers.fast, [*pages, pages[-1], pages[0]])
        assert len(servers.reached) == 31


@pytest.mark.parametrize("header", ["If-None-Match", "If-Range", "Range", "Accept-Encoding"])
async def test_made_up_headers_displace_no_other_replay(tmp_path, store, clock, header):
    async with both_servers(tmp_path, store, clock) as servers:
        await publish(servers.site, {"index.html": b"page", "large.bin": bytes(200_000)})
        root = servers.site.address.path
        made_up = [[get(f"{root}large.bin", f'{header}: "{n}"')] for n in range(50)]
        await converse(servers.fast, [[get(root)], *made_up, [get(root)]])
        assert servers.reached.count(root.encode()) == 1


PIECES = [b"\r\n", b"\r", b"\n", b" ", b"\t", b":", b"\0", b"#", b"a", b"\xff", b"\r\n\r\n"]
PIECES += [b"\r\n%s" % line for line in (b"Content-Length: 1", b"Connection: close", b"Upgrade: a")]


@given(st.lists(st.tuples(st.integers(0, 60), st.sampled_from(PIECES)), max_size=2))
def test_a_plain_read_is_one_whole_kept_alive_request_to_the_real_parser(edits):
    data = get("/p/a?b", "Connection: keep-alive")
    for position, piece in edits:
        data = data[:position] + piece + data[position:]
    assert_the_parser_agrees(data)
    assert edits or key_of(data) == (b"GET /p/a", b"host: x\n")
