import asyncio
import logging
import socket
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from gateway.server.limits import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED, Limits
from signer import Grant
from tests.support.gateways import exchange, running_gateway
from tests.support.sites import published

pytestmark = pytest.mark.anyio

HEALTH = b"GET /healthz HTTP/1.1\r\nhost: x\r\n"


@pytest.fixture(autouse=True)
def nothing_is_logged_as_an_error(caplog):
    yield
    assert [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []


@pytest.fixture
def impatient(tmp_path, store, clock):
    """A gateway on which only the named deadlines are short."""

    def start(*short):
        seconds = dict.fromkeys(["head", "stall", "idle"], 999) | dict.fromkeys(short, 0.2)
        return running_gateway(tmp_path / "data", store, clock, Limits(**seconds, tick=0.05))

    return start


@asynccontextmanager
async def connection(gateway):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    try:
        async with asyncio.timeout(20):
            yield reader, writer
    finally:
        writer.close()


def put_head(gateway, size, *lines):
    target = gateway.signer.sign(Grant("PUT", "q/a", gateway.signer.expiry(), size))
    return "\r\n".join([f"PUT {target} HTTP/1.1", "host: x", *lines, "", ""]).encode()


@pytest.mark.parametrize(("excess", "status"), [(0, b"200"), (1, b"431"), (10**6, b"431")])
async def test_a_head_may_have_32_kib(gateway, excess, status):
    start = HEALTH + b"connection: close\r\nx: "
    request = start.ljust(MAX_HEAD_BYTES + excess - 4, b"a") + b"\r\n\r\n"
    assert (await exchange(gateway.port, request)).split()[1] == status


@pytest.mark.parametrize(("excess", "status"), [(0, b"200"), (1, b"431"), (7000, b"431")])
async def test_a_head_may_have_256_headers(gateway, excess, status):
    request = HEALTH + b"connection: close\r\n" + b"a:\r\n" * (MAX_HEADERS - 2 + excess) + b"\r\n"
    reply = await exchange(gateway.port, request)
    assert (reply.split()[1], reply.count(b"HTTP/1.1")) == (status, 1)


async def test_trailers_are_held_to_the_same_size(gateway, store):
    request = put_head(gateway, 9, "transfer-encoding: chunked") + b"0\r\nx: " + b"a" * 70_000
    assert (await exchange(gateway.port, request)).split()[1] == b"431"
    assert store.changes() == []


async def test_a_dripping_head_runs_out_of_time(impatient):
    async with impatient("head") as gateway, connection(gateway) as (reader, writer):
        answer = asyncio.create_task(reader.read())
        writer.write(HEALTH)
        while not answer.done():
            writer.write(b"x: y\r\n")
            await asyncio.sleep(0.02)
        assert answer.result().startswith(b"HTTP/1.1 408")
        assert await exchange(gateway.port, b"") == b""


async def test_an_idle_connection_is_closed_and_one_that_only_replays_is_not(impatient):
    async with impatient("idle") as gateway:
        root = await published(gateway.storage, {"index.html": b"page"})
        async with connection(gateway) as (reader, writer):
            for _ in range(25):
                writer.write(f"GET {root} HTTP/1.1\r\nhost: x\r\n\r\n".encode())
                await reader.readuntil(b"\r\n\r\npage")
                await asyncio.sleep(0.02)
            assert await reader.read() == b""


async def test_a_stalled_upload_is_cut_and_a_slow_one_is_not(impatient, store):
    async with impatient("stall") as gateway, connection(gateway) as (reader, writer):
        head = put_head(gateway, 25, "content-length: 25")
        writer.write(head)
        for _ in range(25):
            writer.write(b"x")
            await asyncio.sleep(0.02)
        assert b"200" in await reader.readline()
        assert (await exchange(gateway.port, head + b"part")).startswith(b"HTTP/1.1 408")
        assert len(store.changes()) == 1


@pytest.mark.parametrize(("chunk", "status"), [(1, b"408"), (2000, b"200")])
async def test_an_upload_has_a_deadline_that_grows_with_it(tmp_path, store, clock, chunk, status):
    limits = Limits(request=0.2, tick=0.05)
    async with (
        running_gateway(tmp_path / "data", store, clock, limits) as gateway,
        connection(gateway) as (reader, writer),
    ):
        writer.write(put_head(gateway, 50 * chunk, f"content-length: {50 * chunk}"))
        answer = asyncio.create_task(reader.readline())
        for _ in range(50):
            if not (await asyncio.wait([answer], timeout=0.02))[0]:
                writer.write(bytes(chunk))
        assert (await answer).split()[1] == status


async def test_a_slow_store_is_not_held_against_the_client(impatient, store):
    async with impatient("head", "stall", "idle") as gateway:
        store.before = lambda *_: asyncio.sleep(0.5)
        assert (await gateway.storage.put("q/a", bytes(500_000))).identity


@pytest.mark.parametrize("size", [2**20, 2**24], ids=["held", "streamed"])
async def test_a_reader_that_stops_is_cut(impatient, size):
    async with impatient("stall") as gateway:
        root = await published(gateway.storage, {"a": bytes(size)})
        loop = asyncio.get_running_loop()
        with socket.create_connection(("127.0.0.1", gateway.port)) as reader:
            reader.setblocking(False)
            reader.send(f"GET {root}a HTTP/1.1\r\nhost: x\r\n\r\n".encode() * 50)
            await asyncio.sleep(1.5)
            received = 0
            while chunk := await asyncio.wait_for(loop.sock_recv(reader, 2**20), 20):
                received += len(chunk)
        assert 0 < received < 50 * size


async def test_a_deep_pipeline_is_answered_up_to_the_limit_and_closed(gateway):
    replies = await exchange(gateway.port, (HEALTH + b"\r\n") * 1000)
    assert replies.count(b"HTTP/1.1 200") == replies.count(b"HTTP/1.1") == MAX_PIPELINED + 1
    assert replies.count(b"connection: close") == 1


async def test_junk_gets_a_400_and_never_in_place_of_an_earlier_answer(gateway):
    assert (await exchange(gateway.port, b"junk\r\n\r\n")).startswith(b"HTTP/1.1 400")
    assert (await exchange(gateway.port, HEALTH + b"\r\njunk")).endswith(b'{"ok":true}')


@pytest.mark.parametrize(
    ("framing", "body"),
    [("content-length: 2", b"hi"), ("transfer-encoding: chunked", b"2\r\nhi\r\n0\r\n\r\n")],
)
async def test_an_offer_to_upgrade_does_not_lose_the_body(gateway, framing, body):
    head = put_head(gateway, 2, "connection: upgrade, close", "upgrade: h2c", framing)
    assert (await exchange(gateway.port, head + body)).startswith(b"HTTP/1.1 200")
    assert (await gateway.storage.get("q/a")).body == b"hi"


async def test_sigterm_lets_an_upload_finish(serve):
    server = serve("--workers", 2)
    gateway = SimpleNamespace(port=server.port, signer=server.signer())
    async with connection(gateway) as (reader, writer):
        writer.write(put_head(gateway, 2, "content-length: 2", "expect: 100-continue"))
        await reader.readuntil(b"\r\n\r\n")
        server.process.terminate()
        await asyncio.sleep(0.5)
        writer.write(b"hi")
        assert (await reader.read()).startswith(b"HTTP/1.1 200")
    assert server.process.wait(20) == 0


async def test_draining_has_a_deadline(impatient, store):
    async with impatient("drain") as gateway:
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        writer.write(put_head(gateway, 2, "content-length: 2", "expect: 100-continue"))
        await reader.readuntil(b"\r\n\r\n")
    assert (await reader.read(), store.changes()) == (b"", [])
    writer.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's send queue is watched")
async def test_a_reader_far_slower_than_the_kernels_queue_is_not_cut(tmp_path, store, clock):
    deadlines = Limits(stall=1, tick=0.05)
    async with running_gateway(tmp_path / "data", store, clock, deadlines) as gateway:
        root = await published(gateway.storage, {"a": bytes(2**24)})
        loop, received = asyncio.get_running_loop(), 0
        with socket.socket() as reader:
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", gateway.port))
            reader.setblocking(False)
            reader.send(f"GET {root}a HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n".encode())
            while chunk := await asyncio.wait_for(loop.sock_recv(reader, 2**20), 20):
                received += len(chunk)
                await asyncio.sleep(0.1 if received < 80_000 else 0)
        assert received > 2**24
