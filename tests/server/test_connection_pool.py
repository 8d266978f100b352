"""No number of clients can exhaust a worker's memory or its descriptors."""

import asyncio
import random
import resource
import socket
import sys
from contextlib import ExitStack, closing

import httpx
import pytest

from gateway.server.connection_pool import ConnectionPool
from gateway.server.limits import Limits, raise_descriptor_limit
from gateway.web import CHUNK_BYTES
from tests.support.floods import FLOODS, flood_files, flooding, get
from tests.support.gateways import running_gateway
from tests.support.processes import ServerProcess
from tests.support.sites import ROOT, go_live, published, write_folder

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

CACHE_MIB = 32


@pytest.fixture(scope="module")
def flooded(tmp_path_factory):
    raise_descriptor_limit()
    home = tmp_path_factory.mktemp("floods")
    site = write_folder(home / "site", flood_files())
    with closing(ServerProcess(home / "data", site, "--cache-mib", CACHE_MIB)) as server:
        yield server.wait_until_listening()


@on_linux
def test_floods_stay_within_the_memory_bound_and_visitors_are_served(flooded):
    url = flooded.site_url()
    for name, requests in FLOODS.items():
        with flooding(flooded, requests(url.removeprefix(flooded.url))):
            assert httpx.get(url).content == b"page"
            assert flooded.peak_mib() < 100 + CACHE_MIB + 100, name
    assert "Traceback" not in flooded.stderr


@pytest.mark.anyio
async def test_slow_readers_of_a_cached_file_are_not_shed(tmp_path, store, clock):
    limits, body = Limits(memory=2**21, tick=0.05), bytes(2**21)
    async with running_gateway(tmp_path / "data", store, clock, limits) as gateway:
        path = await published(gateway.storage, {"a": body}) + "a"
        readers = [await asyncio.open_connection("127.0.0.1", gateway.port) for _ in range(20)]
        for number, (_, writer) in enumerate(readers):
            ranged = ["range: bytes=0-"] * (number % 2)
            writer.write(get(path, *ranged) * 3 + get(path, "connection: close"))
        await asyncio.sleep(0.5)
        for reader, writer in readers:
            assert (await reader.read()).count(body) == 4
            writer.close()


@pytest.mark.anyio
@pytest.mark.parametrize(("files", "most_recounts"), [(1, 0), (60, 2)])
async def test_slow_readers_seldom_make_the_pool_count_every_connection(
    tmp_path, store, clock, monkeypatch, files, most_recounts
):
    recounts, count = [], ConnectionPool._bound_memory
    monkeypatch.setattr(ConnectionPool, "_bound_memory", lambda pool: recounts.append(count(pool)))
    async with running_gateway(tmp_path / "data", store, clock, Limits(tick=60)) as gateway:
        await go_live(gateway, store, {str(n): bytes([n]) * 2**20 for n in range(files)})
        clients = [await slow_connection(gateway) for _ in range(60)]
        for number, (reader, writer) in enumerate(clients):
            writer.write(get(f"{ROOT}{number % files}"))
            assert (await reader.readline()).startswith(b"HTTP/1.1 200")
        for _, writer in clients:
            writer.close()
    assert len(recounts) <= most_recounts


async def slow_connection(gateway):
    """A small window and small segments keep the kernel from taking the answer itself."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
    client.connect(("127.0.0.1", gateway.port))
    return await asyncio.open_connection(sock=client)


@pytest.mark.anyio
@pytest.mark.parametrize("stalled", [0, 6])
async def test_steady_readers_of_a_stream_all_finish(tmp_path, store, clock, stalled):
    """There is room for four chunks. Readers that have stopped must give up theirs."""
    limits = Limits(memory=2**21, tick=0.05, crowded_stall=1)
    body = random.Random(0).randbytes(2**21 + 1)
    async with running_gateway(tmp_path / "data", store, clock, limits) as gateway:
        request = get(await published(gateway.storage, {"a": body}) + "a", "connection: close")
        clients = [await slow_connection(gateway) for _ in range(stalled + 16)]
        for _, writer in clients:
            writer.write(request)

        async def read_steadily(reader):
            received = bytearray()
            while chunk := await reader.read(2**17):
                received += chunk
                await asyncio.sleep(0.01)
            return received.endswith(body)

        async with asyncio.timeout(25):
            assert all(
                await asyncio.gather(*(read_steadily(each) for each, _ in clients[stalled:]))
            )
        for _, writer in clients:
            writer.close()


@pytest.mark.anyio
async def test_a_quick_reader_does_not_wait_for_a_slow_ones_turn_after_each_chunk():
    pool, turns = ConnectionPool(Limits(memory=2 * CHUNK_BYTES)), []

    async def read(name, chunks, seconds):
        pool.add(name)
        for _ in range(chunks):
            await pool.wait_for_room(name)
            turns.append(name)
            await asyncio.sleep(seconds)
        pool.discard(name)

    await asyncio.gather(read("slow", 3, 0.2), read("quick", 20, 0))
    assert turns == ["slow", *["quick"] * 20, "slow", "slow"]


@pytest.mark.anyio
async def test_idle_connections_are_shed_for_memory_before_any_other(tmp_path, store, clock):
    limits, health = Limits(memory=300_000, tick=0.05), get("/healthz")
    async with running_gateway(tmp_path / "data", store, clock, limits) as gateway:
        clients = [await asyncio.open_connection("127.0.0.1", gateway.port)]
        clients[0][1].write(health[:-2])
        for _ in range(80):
            clients.append(await asyncio.open_connection("127.0.0.1", gateway.port))
            clients[-1][1].write(health)
            await clients[-1][0].readuntil(b"}")
        assert await asyncio.wait_for(clients[1][0].read(), 20) == b""
        clients[0][1].write(b"\r\n")
        assert (await clients[0][0].readline()).startswith(b"HTTP/1.1 200")
        for _, writer in clients:
            writer.close()


@pytest.mark.anyio
async def test_a_visitor_between_requests_outlasts_a_client_that_has_stopped(
    tmp_path, store, clock
):
    limits, unfinished = (
        Limits(memory=300_000, tick=0.05),
        get("/", *["a: " + "b" * 120] * 240)[:-2],
    )
    async with running_gateway(tmp_path / "data", store, clock, limits) as gateway:
        clients = []
        for _ in range(4):
            clients.append(await asyncio.open_connection("127.0.0.1", gateway.port))
            await asyncio.sleep(0.02)  # The loop's clock has whole milliseconds, so ages could tie.
        (reader, visitor), (stopped, _) = clients[:2]
        for (_, writer), pause in zip(clients[1:], [1.1, 0, 0.2], strict=True):
            visitor.write(get("/healthz"))
            await reader.readuntil(b"}")
            writer.write(unfinished)
            await asyncio.sleep(pause)
        visitor.write(get("/healthz"))
        assert (await reader.readline()).startswith(b"HTTP/1.1 200")
        assert await stopped.read() == b""
        for _, writer in clients:
            writer.close()


def limited_to(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@on_linux
def test_the_descriptor_limit_is_raised(serve):
    (worker,) = serve(preexec_fn=limited_to(256, 4096)).workers()
    assert resource.prlimit(worker, resource.RLIMIT_NOFILE) == (4096, 4096)


def test_past_the_connection_limit_idle_ones_go_first_and_it_is_logged(serve):
    raise_descriptor_limit()
    server = serve(preexec_fn=limited_to(256, 256))
    with ExitStack() as clients:

        def connect():
            address = ("127.0.0.1", server.port)
            return clients.enter_context(socket.create_connection(address, timeout=20))

        unfinished, idle = connect(), []
        unfinished.sendall(get("/healthz")[:-2])
        for _ in range(400):
            idle.append(client := connect())
            client.sendall(get("/healthz"))
            assert client.recv(1000).startswith(b"HTTP/1.1 200")
        unfinished.sendall(b"\r\n")
        assert unfinished.recv(1000).startswith(b"HTTP/1.1 200")
        while idle[0].recv(1000):  # It would time out if it were still open.
            pass
    assert server.stderr.count("closing the idlest") == 1
