import asyncio

import httpx
import pytest

from gateway.errors import BackendError
from gateway.public.cache import Cache, SingleFlight
from tests.support.gateways import eventually, exchange
from tests.support.sites import new_site, publish_flat, published
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(100)
    for key in "abc":
        cache.put(key, key, 30)
    cache.get("a")
    cache.put("d", "d", 30)
    assert ([key for key in "abcd" if key in cache], cache.size) == (["a", "c", "d"], 90)


async def test_a_flat_miss_is_remembered_for_a_while_and_a_failure_is_not(gateway, store, clock):
    address = new_site(gateway.storage).address
    await gateway.storage.put(address.pointer_key, b'{"digest": "%s"}' % (b"0" * 64))
    store.before = lambda _, key: fail() if key.endswith("/a.txt") else nothing()
    assert (await gateway.http.get(address.path + "a.txt")).status_code == 502
    store.before = nothing
    for seconds in (0, 0, 0, 60):
        clock.now += seconds
        assert (await gateway.http.get(address.path + "a.txt")).status_code == 404
    assert sum(key.endswith("/a.txt") for key in store.reads("s/")) == 3


async def test_a_caller_that_gives_up_does_not_fail_the_others():
    flights, finish = SingleFlight(9), asyncio.Event()
    first, second = (flights.join("key", finish.wait) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    finish.set()
    assert await second


async def test_a_hung_read_ends_and_does_not_hold_up_the_next():
    flights = SingleFlight(0.01)
    with pytest.raises(BackendError, match="no answer"):
        await flights.join("key", asyncio.Event().wait)
    assert await flights.join("key", lambda: asyncio.sleep(0, "recovered")) == "recovered"


async def test_500_concurrent_misses_read_each_object_once(gateway, store):
    url = await published(gateway.storage, {"index.html": b"page"})
    request = f"GET {url} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n".encode()
    store.calls.clear()
    store.before = lambda *_: asyncio.sleep(0.3)
    replies = await asyncio.gather(*(exchange(gateway.port, request) for _ in range(500)))
    assert all(reply.endswith(b"\r\n\r\npage") for reply in replies)
    assert 0 < len(store.calls) < 10


async def flat_site(gateway, files):
    await publish_flat(site := new_site(gateway.storage), files)
    return site.address.path


async def test_a_flat_stream_that_fails_is_cut_and_not_passed_off_as_whole(
    gateway, store, tmp_path
):
    url = await flat_site(gateway, {"index.html": bytes(3_000_000)})
    (file,) = (tmp_path / "store/files").iterdir()
    await gateway.http.head(url)

    async def truncate(*_):
        file.write_bytes(bytes(1_000_000))

    store.calls.clear()
    store.before = lambda *_: truncate() if len(store.calls) > 1 else nothing()
    with pytest.raises(httpx.RemoteProtocolError):
        await gateway.http.get(url)
    assert (await gateway.http.get(url)).status_code == 502


async def test_publishing_a_flat_version_again_restores_a_lost_file(gateway, tmp_path):
    site, body = new_site(gateway.storage), bytes(3_000_000)
    for page in (b"first", b"second", b"second"):
        await publish_flat(site, {"index.html": page, "large": body})
        assert (await gateway.http.get(site.address.path + "large")).content == body
        (file,) = (tmp_path / "store/files").iterdir()
        file.unlink()


async def test_large_compressions_keep_no_other_file_waiting(gateway, store):
    large = dict.fromkeys(["a.js", "b.js", "c.js"], b"let a;" * 10**6)
    root = await flat_site(gateway, large | {"index.html": b"page" * 250})
    for name in large:
        await gateway.http.head(root + name)

    def get(name):
        return gateway.http.get(root + name, headers={"accept-encoding": "br"})

    started, finish = asyncio.Event(), asyncio.Event()

    async def hold_up_the_first(_, key):
        if key.endswith("a.js"):
            started.set()
            await finish.wait()

    store.before, first = hold_up_the_first, asyncio.create_task(get("a.js"))
    await started.wait()
    others = [await get(name) for name in ["b.js"] * 4 + [""]]
    assert [reply.headers.get("content-encoding") for reply in others] == [None] * 4 + ["br"]
    finish.set()
    assert (await first).headers["content-encoding"] == "br"

    async def is_compressed():
        return "content-encoding" in (await get("b.js")).headers

    await eventually(is_compressed)
