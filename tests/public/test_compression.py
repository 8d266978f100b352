import asyncio
import gzip
import pydoc_data.topics
import random
import threading

import brotli
import pytest

from gateway.public.compression import LANES
from tests.support.gateways import eventually, running_gateway
from tests.support.sites import ROOT, go_live, published

pytestmark = pytest.mark.anyio

PROSE = "".join(pydoc_data.topics.topics.values()).encode()[:30_000]
PACKERS = {
    "br": (".br", lambda body: brotli.compress(body, quality=1)),
    "gzip": (".gz", gzip.compress),
}


async def fetch(gateway, path, encoding="br", **headers):
    """The response, and its body as it was sent."""
    headers["accept-encoding"] = encoding
    async with gateway.http.stream("GET", path, headers=headers) as reply:
        return reply, b"".join([chunk async for chunk in reply.aiter_raw()])


@pytest.mark.parametrize("encoding", PACKERS)
async def test_a_sibling_is_sent_only_if_it_decodes_to_the_file(gateway, store, encoding):
    extension, pack = PACKERS[encoding]
    siblings = {
        "right.js": pack(PROSE * 100),
        "stale.js": pack(PROSE.upper() * 100),
        "longer.js": pack(PROSE * 101),
        "cut.js": pack(PROSE * 100)[:-4],
        "junk.js": b"junk",
    }
    files = dict.fromkeys(siblings, PROSE * 100)
    await go_live(gateway, store, files | {name + extension: siblings[name] for name in siblings})
    for name, sibling in siblings.items():
        reply, sent = await fetch(gateway, ROOT + name, encoding)
        assert (reply.headers["content-encoding"], sent == sibling) == (
            encoding,
            name == "right.js",
        )
        known = {"if-none-match": reply.headers["etag"]}
        assert (await fetch(gateway, ROOT + name, encoding, **known))[0].status_code == 304


async def test_a_script_that_is_still_large_when_compressed_is_compressed_once(gateway, store):
    script = random.Random(0).randbytes(2_400_000).hex().encode()
    url = await published(gateway.storage, {"app.js": script}) + "app.js"
    assert gzip.decompress((await fetch(gateway, url, "gzip"))[1]) == script
    store.calls.clear()
    assert (len((await fetch(gateway, url, "gzip"))[1]) < 3_000_000, store.calls) == (True, [])


async def test_a_games_compressed_files_get_their_inner_types(gateway, store):
    packed, rules = gzip.compress(PROSE), b"/own.txt\n  Content-Encoding: gzip"
    names = ["g.framework.js.gz", "g.wasm.br", "data.csv.gz", "app.js.gz", "own.txt"]
    await go_live(
        gateway, store, dict.fromkeys(names, packed) | {"app.js": PROSE, "_headers": rules}
    )
    seen = []
    for name in names:
        reply, sent = await fetch(gateway, ROOT + name, "gzip, br")
        assert sent == packed
        media = reply.headers["content-type"].partition(";")[0]
        seen.append((media, reply.headers.get("content-encoding")))
    assert seen == [
        ("text/javascript", "gzip"),
        ("application/wasm", "br"),
        ("application/gzip", None),
        ("application/gzip", None),
        ("text/plain", "gzip"),
    ]


async def test_a_small_page_does_not_queue_behind_larger_files(gateway, store):
    scripts = {f"{number}.js": b"%d" % number + PROSE * 30 for number in range(8)}
    await go_live(gateway, store, scripts | {"index.html": PROSE[:1000] * 20})
    finish = threading.Event()
    LANES[-2].thread.submit(finish.wait, 20)
    waiting = [asyncio.create_task(fetch(gateway, ROOT + name)) for name in scripts]
    await asyncio.sleep(0.1)
    reply, _ = await fetch(gateway, ROOT)
    assert (reply.headers["content-encoding"], any(each.done() for each in waiting)) == (
        "br",
        False,
    )
    finish.set()
    await asyncio.gather(*waiting)


async def test_a_popular_file_is_compressed_harder_under_another_tag(gateway, store, clock):
    await go_live(gateway, store, {"index.html": PROSE})
    first, quick = await fetch(gateway, ROOT)

    async def is_smaller():
        clock.now += 1
        return len((await fetch(gateway, ROOT))[1]) < len(quick)

    await eventually(is_smaller)
    later, thorough = await fetch(gateway, ROOT)
    assert brotli.decompress(thorough) == PROSE
    assert later.headers["etag"] != first.headers["etag"]
    for etag in (first.headers["etag"], later.headers["etag"]):
        reply, _ = await fetch(gateway, ROOT, **{"if-none-match": etag})
        assert (reply.status_code, reply.headers["etag"]) == (304, etag)


async def test_a_streamed_sibling_is_read_from_the_live_versions_packs(tmp_path, store, clock):
    script = random.Random(0).randbytes(200_000).hex().encode()
    files = {"app.js": script, "app.js.gz": gzip.compress(script)}
    async with running_gateway(tmp_path / "data", store, clock, cache_mib=1) as gateway:
        for _ in range(2):
            for key in [*await store.keys("pack/", 99), *await store.keys("index/", 99)]:
                await store.delete(key)
            await go_live(gateway, store, files)
            assert (await fetch(gateway, ROOT + "app.js", "gzip"))[1] == files["app.js.gz"]


async def test_a_sibling_that_saves_nothing_is_not_sent(gateway, store):
    await go_live(gateway, store, {"a.js": PROSE, "a.js.gz": gzip.compress(PROSE, 0)})
    assert len((await fetch(gateway, ROOT + "a.js", "gzip"))[1]) < len(PROSE) / 2
