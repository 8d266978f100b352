"""Packed versions, written straight into the store."""

import asyncio
import random
import tracemalloc

import httpx
import pytest

from gateway.public.cache import Cache
from gateway.public.packed import PackedFiles
from gateway.site.index import index_id
from gateway.site.keys import INDEX, LEDGER
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from tests.support.gateways import eventually, running_gateway
from tests.support.interleaving import MemoryStore
from tests.support.retention import noise
from tests.support.sites import ADDRESS, ROOT, go_live, link_to, put_version
from tests.support.stores import fail, get, put, round_trips

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(3_000_000)
MANY = {f"page/{number}.html": b"page %d" % number for number in range(1000) if number != 404}
SITE = MANY | {"index.html": b"home" * 99, "empty": b"", "_redirects": b"/old /page/1"}


async def opened(folder, files):
    head = await put_version(store := MemoryStore(folder), ADDRESS, files)
    return await SiteReader(StoreRecords(store), ADDRESS).open(head)


async def damage(store, original):
    for key in await store.keys("pack/", 99):
        if original in (body := await get(store, key)):
            await put(store, key, body.replace(original, bytes(len(original))))


async def test_every_file_is_served_also_from_a_cache_that_is_too_small(tmp_path, store, clock):
    files = SITE | {"large": LARGE, "medium": LARGE[:600_000]}
    async with running_gateway(tmp_path / "data", store, clock, cache_mib=1) as gateway:
        await go_live(gateway, store, files)
        for path in ["empty", "large", "medium", *random.Random(0).sample(sorted(MANY), 50)]:
            assert (await gateway.http.get(ROOT + path)).content == files[path]


async def test_any_range_of_a_streamed_file(gateway, store):
    await go_live(gateway, store, {"a": b"before", "large": LARGE})
    dice, edges = random.Random(2), [0, 1, 2**18 - 1, 2**18, 2**19, 999_999, len(LARGE) - 1]
    for first, last in (sorted(dice.choices(edges, k=2)) for _ in range(20)):
        reply = await gateway.http.get(ROOT + "large", headers={"range": f"bytes={first}-{last}"})
        assert (reply.status_code, reply.content) == (206, LARGE[first : last + 1])


async def test_what_the_system_has_in_memory_is_read_at_once_and_checked(
    gateway, store, real_store, tmp_path
):
    files = {f"{number}.txt": noise(number, 100_000) for number in range(4)}
    await go_live(gateway, store, files)
    await gateway.http.get(ROOT + "0.txt")
    (pack,) = (tmp_path / "store/files").iterdir()
    if not real_store.peek(store.reads("pack/")[-1], range(1)):
        pytest.skip("this file system has no reads that never wait")
    store.peek, store.before = real_store.peek, fail
    pack.write_bytes(pack.read_bytes().replace(files["2.txt"][:99], bytes(99)))
    assert (await gateway.http.get(ROOT + "1.txt")).content == files["1.txt"]
    assert (await gateway.http.get(ROOT + "2.txt")).status_code == 502
    pack.unlink()
    assert (await gateway.http.get(ROOT + "3.txt")).status_code == 502


async def test_a_cold_page_takes_four_round_trips(gateway, store):
    await go_live(gateway, store, SITE)
    reply, trips = await round_trips(store, gateway.http.get(ROOT + "page/7"))
    assert (reply.content, trips <= 4) == (b"page 7", True)


async def test_a_warm_site_misses_redirects_and_revalidates_without_the_store(
    gateway, store, real_store, clock, tmp_path
):
    await go_live(gateway, store, SITE)
    async with running_gateway(tmp_path / "other", real_store, clock) as other:
        known = {"if-none-match": (await other.http.get(ROOT + "page/500")).headers["etag"]}
    await gateway.http.get(ROOT)

    async def is_quiet():
        calls = len(store.calls)
        await asyncio.sleep(0.2)
        return calls == len(store.calls)

    await eventually(is_quiet)
    store.calls.clear()
    paths = ["old", "page/500", *(f"page/{number}x" for number in range(0, 999, 50))]
    statuses = [(await gateway.http.get(ROOT + path, headers=known)).status_code for path in paths]
    assert (statuses, store.calls) == ([301, 304] + [404] * 20, [])


@pytest.mark.parametrize(
    "pattern", ["a/%d.js", "Docs/Reference/Class%d/index.html", "文档/%d.html"]
)
async def test_pages_take_about_as_much_memory_as_the_cache_counts(tmp_path, pattern):
    stored = await opened(tmp_path, {pattern % each: b"%d" % each * 99 for each in range(2000)})
    cache, turn = Cache(2**30), asyncio.Lock()
    version = PackedFiles(ROOT, stored.index, stored.packs, cache, turn)
    tracemalloc.start()
    version.preload()
    await asyncio.sleep(0)
    async with turn:
        used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert version.file(pattern % 1999, {})
    assert cache.size * 0.7 < used < cache.size * 1.1


async def test_reading_ahead_for_one_site_displaces_no_others_pages(tmp_path):
    stored = await opened(tmp_path, MANY)

    async def preloaded(site):
        version = PackedFiles(site, stored.index, stored.packs, cache, turn)
        version.preload()
        await asyncio.sleep(0)
        async with turn:
            return version

    cache, turn = Cache(2**30), asyncio.Lock()
    first = await preloaded("first")
    cache.budget = cache.size * 3 // 2
    await preloaded("second")
    assert all(first.file(path, {}) for path in MANY)


async def test_a_deploy_leaves_bodies_cached_and_another_type_has_another_tag(gateway, store):
    await go_live(gateway, store, {"a.txt": b"same"})
    before = await gateway.http.get(ROOT + "a.txt")
    await go_live(gateway, store, {"a.txt": b"same", "a.css": b"same"})
    store.calls.clear()
    text, style = [await gateway.http.get(ROOT + name) for name in ("a.txt", "a.css")]
    assert before.headers["etag"] == text.headers["etag"] != style.headers["etag"]
    assert (style.headers["content-type"][:8], len(store.reads("pack/"))) == ("text/css", 1)


@pytest.mark.parametrize("original", [b"the body", b'"index.html"', b"/old /new"])
async def test_a_damaged_body_page_or_rule_file_is_a_502(gateway, store, original):
    await go_live(gateway, store, {"index.html": b"the body", "_redirects": b"/old /new"})
    await damage(store, original)
    assert (await gateway.http.get(ROOT)).status_code == 502


@pytest.mark.parametrize("prefix", ["pack/", "index/"])
@pytest.mark.parametrize("body", [None, b"{}"], ids=["missing", "replaced"])
async def test_a_lost_pack_or_index_is_never_a_404(gateway, store, prefix, body):
    await go_live(gateway, store, {"index.html": b"home"})
    for key in await store.keys(prefix, 99):
        await (put(store, key, body) if body else store.delete(key))
    for path in ("", "missing"):
        assert (await gateway.http.get(ROOT + path)).status_code == 502


async def test_without_its_index_a_version_that_is_also_flat_is_served(gateway, store):
    head = await go_live(gateway, store, {"a": b"packed"})
    await store.delete(INDEX(*ADDRESS, index_id(head)))
    await put(store, f"s/{head.key8}/{head.site.digest}/a", b"flat")
    assert (await gateway.http.get(ROOT + "a")).content == b"flat"


async def test_a_stream_that_turns_out_wrong_is_cut(gateway, store):
    await go_live(gateway, store, {"large": LARGE})
    await damage(store, LARGE[-99:])
    with pytest.raises(httpx.RemoteProtocolError):
        await gateway.http.get(ROOT + "large")
    assert (
        await gateway.http.get(ROOT + "large", headers={"range": "bytes=-9"})
    ).status_code == 502


async def test_a_preview_link_names_an_index(gateway, store):
    head = await go_live(gateway, store, {"index.html": b"old"})
    await go_live(gateway, store, {"index.html": b"live"})
    link = link_to(ADDRESS, index_id(head))
    assert (await gateway.http.get(link)).content == b"old"


async def test_a_site_whose_ledger_cannot_be_read_is_not_served(gateway, store):
    await go_live(gateway, store, {"index.html": b"home"})
    await put(store, LEDGER(*ADDRESS), b'{"unknown": 1}')
    assert (await gateway.http.get(ROOT)).status_code == 502
