import asyncio

import httpx
import pytest

from gateway.errors import BackendError
from gateway.public.cache import SingleFlight
from gateway.public.files import Files
from tests.support.gateways import exchange
from tests.support.sites import new_site, publish, published
from tests.support.stores import fail, nothing, put

pytestmark = pytest.mark.anyio


async def test_the_cache_is_bounded_in_bytes_and_empty_files_count(real_store, store, clock):
    files = Files(store, 100_000, clock)
    for size, count in ((20_000, 5), (0, 100)):
        keys = [f"s/{size}/{number}" for number in range(count)]
        for key in keys:
            await put(real_store, key, bytes(size))
            await files.get(key)
        store.calls.clear()
        for key in (keys[-1], keys[0]):
            await files.get(key)
        assert store.reads("s/") == [keys[0]]


async def test_a_miss_is_remembered_for_a_while_and_a_failure_is_not(store, clock):
    files, store.before = Files(store, 100_000, clock), fail
    with pytest.raises(BackendError):
        await files.get("s/a")
    store.before = nothing
    assert [await files.get("s/a") for _ in range(3)] == [None] * 3
    clock.now += 60
    await files.get("s/a")
    assert len(store.reads("s/")) == 3


async def test_a_file_is_compressed_once(real_store, clock):
    await put(real_store, "s/a", b"text " * 999)
    files = Files(real_store, 100_000, clock)
    plain = await files.get("s/a")
    packed = await asyncio.gather(*(files.encoded(plain, b"br") for _ in range(9)))
    assert {id(each) for each in packed} == {id(await files.encoded(plain, b"br"))}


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
    request = f"GET {url} HTTP/1.1\r\nconnection: close\r\n\r\n".encode()
    store.calls.clear()
    store.before = lambda *_: asyncio.sleep(0.3)
    replies = await asyncio.gather(*(exchange(gateway.port, request) for _ in range(500)))
    assert all(reply.endswith(b"\r\n\r\npage") for reply in replies)
    read = sorted(key.rpartition("/")[2] for _, key in store.calls)
    assert read == ["_headers", "_redirects", "docs.json", "index.html"]


async def test_a_stream_that_fails_is_cut_and_not_passed_off_as_whole(gateway, store, tmp_path):
    url = await published(gateway.storage, {"index.html": bytes(3_000_000)})
    (file,) = (tmp_path / "store/files").iterdir()
    await gateway.http.head(url)

    async def truncate(*_):
        file.write_bytes(bytes(1_000_000))

    store.after = truncate
    with pytest.raises(httpx.RemoteProtocolError):
        await gateway.http.get(url)
    assert (await gateway.http.get(url)).status_code == 502


async def test_publishing_again_restores_a_lost_file(gateway, tmp_path):
    site, body = new_site(gateway.storage), bytes(3_000_000)
    for page in (b"first", b"second", b"second"):
        await publish(site, {"index.html": page, "large": body})
        assert (await gateway.http.get(site.address.path + "large")).content == body
        (file,) = (tmp_path / "store/files").iterdir()
        file.unlink()


async def test_large_compressions_keep_no_other_file_waiting(gateway, store):
    large = dict.fromkeys(["a.js", "b.js", "c.js"], b"let a;" * 10**6)
    root = await published(gateway.storage, large | {"index.html": b"page" * 250})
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
    others = [await get(name) for name in ("b.js", "")]
    assert [reply.headers.get("content-encoding") for reply in others] == [None, "br"]
    finish.set()
    assert {reply.headers["content-encoding"] for reply in (await first, await get("b.js"))} == {
        "br"
    }
