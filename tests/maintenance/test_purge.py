import itertools
import time
from contextlib import suppress

import pytest

from gateway.errors import BackendError, SitegateError
from gateway.maintenance.check import Verdict
from gateway.maintenance.marks import LEASE_SECONDS
from gateway.site.index import index_id
from gateway.site.keys import INDEX, VERSION
from gateway.storage import open_store
from signer import Code, Refusal
from tests.support.api import Publisher, fail_head_writes, operation, refusal
from tests.support.content import DECORATIONS, document, page
from tests.support.gateways import Clock
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import check_sites, gc, purge_now, set_layout
from tests.support.minio import use_minio
from tests.support.retention import (
    files_of,
    keep,
    losses,
    noise,
    objects_in,
    publish_as_before_packs,
    roll_back,
)
from tests.support.sites import delete, new_site, publish, publish_flat
from tests.support.stores import WatchedStore, fail, files_with, nothing, put

pytestmark = pytest.mark.anyio

SECRET = noise("secret", 40)
LEAK = {"prod.env": b"KEY=" + SECRET}
# Each says whether a call fails, from how far past the Nth it is and whether it has applied.
FAULTS = {
    "before": lambda past, applied: past == 0 and not applied,
    "reply lost": lambda past, applied: past == 0 and applied,
    "dead": lambda past, applied: past >= 0,
}


@pytest.fixture
def place():
    return "embedded"


@pytest.fixture
async def real_store(place, tmp_path, monkeypatch):
    url = use_minio(monkeypatch) if place == "minio" else None
    async with open_store(url, tmp_path / "data" / "store") as store:
        yield store


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


async def traces(store, tmp_path):
    objects = await objects_in(store)
    assert losses(objects) == []
    return [key for key in objects if SECRET in objects[key]] + files_with(tmp_path, SECRET)


def holders(report):
    return {holder.name: ", ".join(holder.paths) or None for holder in report.holders}


@pytest.mark.parametrize(
    ("place", "layout", "size"),
    [("embedded", "packed", 2000), ("embedded", "worker", 300_000), ("minio", "worker", 2000)],
)
async def test_the_secret_is_nowhere_afterwards(gateway, store, tmp_path, place, layout, size):
    api = await Publisher.new(gateway)
    site, files = new_site(gateway.storage, owner=api.owner), {"a.bin": noise("a", size)}
    await set_layout(store, layout)
    await publish_as_before_packs(site, files | LEAK, files_of("b") | LEAK)
    await publish(site, files | LEAK)
    await api.publish(files | LEAK | {"big.env": SECRET * 10_000}, 2)
    await api.publish(files, 3)
    await api.staged(files | {"abandoned": SECRET + b"!"}, 4)
    await api.upload(LEAK["prod.env"])
    assert await traces(store, tmp_path)

    reply = await api.call("POST", "/sites/docs/purge", {"versions": ["1", "2", "3"]})
    report = reply.json()["report"]
    assert (report["expiredVersions"], report["holders"], report["problems"]) == (3, [], [])
    assert report["erasedBytes"] >= len(SECRET)
    assert await traces(store, tmp_path) == []
    assert (await api.visit("a.bin")).content == files["a.bin"]
    assert (await api.publish(files | files_of("c"), 4)).is_success
    assert (await api.restore(4, 5)).is_success
    assert [finding.verdict for finding in await check_sites(store)] == [Verdict.WHOLE]


async def test_a_secret_in_a_draft_or_a_note_goes_with_its_version(gateway, store, tmp_path):
    api = await Publisher.new(gateway)
    await api.save_draft(document(SECRET.decode()))
    link = (await api.preview_draft()).json()["urls"]["previewUrl"]
    assert (await api.publish_draft()).is_success
    await api.save_draft(document("Harmless"))
    vault = {"index.md": b"Home", "keys.md": SECRET}
    assert (await api.publish(vault, 1, kind="vault")).is_success
    assert (await api.publish({"index.md": b"Home"}, 2, kind="vault")).is_success
    assert (await api.call("POST", "/sites/docs/purge", {"versions": ["1", "2"]})).is_success
    assert await traces(store, tmp_path) == []
    assert (await gateway.http.get(link)).status_code in (404, 410)
    assert (await api.publish({"index.md": b"Home", "new.md": b"New"}, 3, kind="vault")).is_success


async def test_whatever_still_has_the_file_is_named(gateway, site, store, tmp_path):
    await publish_flat(new_site(gateway.storage, "blog", site.namespace.owner), LEAK)
    await publish_flat(site, LEAK)
    await publish(site, files_of("a") | LEAK)
    await publish(site, files_of("a") | {"renamed": LEAK["prod.env"]})
    await publish_flat(site, files_of("a") | LEAK)
    for names in ("ab", "ac"):
        await publish(site, files_of(*names))
    store.before = fail_head_writes
    with pytest.raises(SitegateError):
        await roll_back(site, 2)
    store.before = nothing

    before = await objects_in(store)
    planned = await purge_now(store, site, 1, 2, dry_run=True)
    assert await objects_in(store) == before
    assert holders(planned) == {
        "version 3": "renamed",
        "version 4": "prod.env",
        "an unfinished publication": "prod.env",
        "site blog": None,
    }
    assert await purge_now(store, site, 1, 2) == planned
    assert losses(await objects_in(store)) == []


async def test_other_pages_with_the_same_snippet_are_named(gateway, store):
    api = await Publisher.new(gateway)
    await api.publish({"index.html": page("One")}, **DECORATIONS)
    await api.publish({"index.html": page("Two")}, 1)
    await api.set_content(2, codeSnippets=[])
    report = await purge_now(store, new_site(gateway.storage, owner=api.owner), 1)
    assert holders(report) == {"version 2": "snippets, styles or a document"}


@pytest.mark.parametrize("content", [{}, DECORATIONS], ids=["plain", "decorated"])
async def test_a_kept_asset_that_is_still_served_is_named(gateway, store, tmp_path, content):
    api = await Publisher.new(gateway)
    site, files = new_site(gateway.storage, owner=api.owner), {"index.html": page("Same")}
    await api.publish(files | {"assets/1.js": SECRET, "assets/same.js": b"1"}, **content)
    files |= {"assets/2.js": b"clean", "assets/same.js": b"1"}
    await api.publish(files, 1, keepAssets=["assets"])
    (holder,) = (await purge_now(store, site, 1)).holders
    assert (holder.name, holder.paths, holder.is_live) == ("version 2", ["assets/1.js"], True)
    assert (await api.visit("assets/1.js")).content == SECRET
    await api.publish(files, 2)
    assert (await purge_now(store, site, 2)).holders == []
    assert await traces(store, tmp_path) == []


@pytest.mark.parametrize("write", [publish, publish_flat])
async def test_every_file_that_a_version_still_has_is_listed_or_counted(site, store, write):
    shared = files_of(*"abcdefghijk") | {"a copy": noise("a")}
    for files in (shared, shared | files_of("x"), files_of("y")):
        await write(site, files)
    (holder,) = (await purge_now(store, site, 1)).holders
    assert (holder.paths, holder.more_paths, holder.is_live) == (sorted(shared)[:10], 2, False)


async def test_a_draft_is_published_although_its_old_record_is_collected(
    gateway, store, real_store
):
    api = await Publisher.new(gateway)
    await api.save_draft(document("Again"))
    assert (await api.publish_draft()).is_success

    async def collect(method, key):
        if method == "write" and VERSION.parse(key):
            store.before = nothing
            await gc(real_store)
            assert await real_store.keys("content/", 1) == []

    await api.publish({"index.html": page("Between")}, 1)
    await keep(new_site(gateway.storage, owner=api.owner), last=1)
    store.before = collect
    request = {"operation": operation(2)}
    assert refusal(await api.publish_draft(request=request)) == (400, "UPLOAD_MISSING")
    assert (await api.publish_draft(request=request)).is_success
    assert (store.before, b"Again" in (await api.visit()).content) == (nothing, True)


async def test_a_restore_that_stopped_short_of_preparing_is_named(site, store, tmp_path):
    await publish_flat(site, LEAK)
    await publish(site, files_of("a"))
    store.before = lambda *call: (
        fail() if call[0] == "write" and "prepared" in call[1] else nothing()
    )
    with pytest.raises(SitegateError):
        await roll_back(site, 1)
    store.before = nothing
    assert holders(await purge_now(store, site, 1)) == {"an unfinished publication": None}
    await publish(site, files_of("b"))
    assert holders(await purge_now(store, site, 1)) == {}
    assert await traces(store, tmp_path) == []


async def test_the_live_version_stays_until_the_site_is_deleted(site, store, tmp_path):
    await publish(site, LEAK)
    with pytest.raises(Refusal) as refused:
        await purge_now(store, site, 1)
    assert refused.value.code is Code.INVALID_COLLECT
    await delete(site)
    await purge_now(store, site, 1)
    assert await traces(store, tmp_path) == []


async def test_purging_a_version_with_an_invalid_index_lets_gc_go_on(site, store):
    first = await publish(site, files_of("a"))
    await publish(site, files_of("b"))
    await put(store, INDEX(*site.address, index_id(first.head)), b"{")
    assert (await gc(store)).problems
    assert (await purge_now(store, site, 1)).removed_bytes > 2000
    assert (await gc(store)).problems == []


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["gc", "purge"])
async def test_a_failure_at_any_call_loses_nothing_and_a_repeat_finishes(
    site, store, tmp_path, command, fault
):
    await publish_as_before_packs(site, LEAK, files_of("a") | LEAK)
    # Only a purge takes a file out of a pack that is still needed.
    await publish(site, files_of("b") | LEAK)
    await publish(site, files_of("b" if command == "purge" else "c"))
    await keep(site, last=1)
    memory = MemoryStore(tmp_path)
    for key, body in (await objects_in(store)).items():
        await put(memory, key, body)
    start, faulty = memory.objects, WatchedStore(memory)

    def collect(store, clock):
        if command == "gc":
            return gc(store, clock=clock)
        return purge_now(store, site, 1, 2, clock=clock)

    def bodies():
        return {key: memory.body(key) for key in memory.objects}

    def hook(nth, applied):
        calls = itertools.count(-nth)
        return lambda *_: fail() if FAULTS[fault](next(calls), applied) else nothing()

    for nth in itertools.count():
        memory.objects, clock, is_finished = dict(start), Clock(time.time()), False
        faulty.calls.clear()
        faulty.before, faulty.after = hook(nth, False), hook(nth, True)
        with suppress(BackendError):
            is_finished = not (await collect(faulty, clock)).problems
        assert losses(bodies()) == [], nth
        if not is_finished:
            clock.now += LEASE_SECONDS
            assert (await collect(memory, clock)).problems == [], nth
        objects = bodies()
        assert (losses(objects), SECRET in b"".join(objects.values())) == ([], False), nth
        if len(faulty.calls) <= nth:
            break
    assert nth > 40
