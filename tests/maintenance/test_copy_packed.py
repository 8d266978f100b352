"""`check` and `copy` on packed versions. `test_races.py` copies while a collector is at work."""

import itertools
from contextlib import suppress

import pytest

from gateway.errors import BackendError, CommandError
from gateway.maintenance.check import Verdict
from gateway.site.index import index_id
from gateway.site.keys import INDEX, LEDGER
from gateway.site.ledger import Ledger
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import copy_store, gc, purge_now, verdicts
from tests.support.retention import files_of, keep, losses, objects_in
from tests.support.sites import new_site, publish
from tests.support.stores import WatchedStore, fail, get, nothing, put

pytestmark = pytest.mark.anyio


@pytest.fixture
def target(tmp_path):
    return MemoryStore(tmp_path)


@pytest.fixture
async def site(gateway):
    site = new_site(gateway.storage)
    for names in ("abx", "ab", "abc"):
        await publish(site, files_of(*names))
    return site


async def key_with(store, text):
    return max(key for key, body in (await objects_in(store)).items() if text in body)


async def test_a_backup_follows_collections_and_is_sound_wherever_it_stops(site, store, target):
    await copy_store(store, target)
    await purge_now(store, site, 1)
    await publish(site, files_of("d"))
    await keep(site, last=2)
    await gc(store)
    start, dying = target.objects, WatchedStore(target)
    for writes in itertools.count():
        target.objects, calls, report = dict(start), itertools.count(-writes), None
        dying.before = lambda method, _, calls=calls: (
            fail() if method == "write" and next(calls) >= 0 else nothing()
        )
        with suppress(BackendError):
            report = await copy_store(store, dying)
        assert losses(await objects_in(target)) == []
        assert (await copy_store(store, target)).held_back == {}
        if report:
            break
    assert writes > 5
    assert await get(target, LEDGER(*site.address)) == await get(store, LEDGER(*site.address))
    assert (await copy_store(store, target)).copied == 0
    assert (await gc(target)).removed_objects > 0
    assert (losses(await objects_in(target)), await verdicts(target)) == ([], [Verdict.WHOLE])


@pytest.mark.parametrize("part", ["file", "page", "index", "ledger"])
async def test_damage_is_found_and_stays_behind(site, store, target, part):
    await keep(site, last=5)
    key = {
        "file": await key_with(store, files_of("c")["c.txt"]),
        "page": await key_with(store, b'["c.txt",'),
        "index": INDEX(*site.address, index_id((await site.state()).head)),
        "ledger": LEDGER(*site.address),
    }[part]
    body = await get(store, key)
    for damaged in (b"X" + body[1:], body[:9], None):
        target.objects = {}
        await (put(store, key, damaged) if damaged else store.delete(key))
        is_harmless = (part, damaged) == ("ledger", None)
        assert await verdicts(store) == [Verdict.WHOLE if is_harmless else Verdict.DAMAGED]
        for _ in range(2):
            report = await copy_store(store, target)
            assert (site.address.head_key in report.held_back) != is_harmless
            assert await get(target, key) is None
        await put(store, key, body)
        assert (await copy_store(store, target)).held_back == {}
        assert (losses(await objects_in(target)), await verdicts(target)) == ([], [Verdict.WHOLE])


async def test_an_old_backup_brings_no_purged_version_back(site, store, target):
    await copy_store(store, target)
    await publish(site, files_of("d"))
    await purge_now(store, site, 1, 2, 3)
    before = await objects_in(store)
    with pytest.raises(CommandError, match="a history of its own"):
        await copy_store(target, store)
    assert await objects_in(store) == before


async def test_a_backup_that_is_collected_first_keeps_its_cut_off(site, store, target):
    await keep(site, last=2)
    await copy_store(store, target)
    await gc(target)
    assert (await copy_store(store, target)).held_back == {}
    assert Ledger.decode(await get(target, LEDGER(*site.address))).has_expired(1)
    await gc(store)
    await gc(target)
    await publish(site, files_of("a", "d"))
    assert (await copy_store(store, target)).held_back == {}
    assert (losses(await objects_in(target)), await verdicts(target)) == ([], [Verdict.WHOLE])
    assert Ledger.decode(await get(target, LEDGER(*site.address))).cutoff == 2


async def test_a_version_that_is_collected_during_a_check_is_no_damage(site, store, real_store):
    watched = WatchedStore(real_store)

    async def replace(method, key):
        if key.startswith("index/"):
            watched.before = nothing
            await publish(site, files_of("d"))
            await purge_now(store, site, 3)

    watched.before = replace
    assert await verdicts(watched) == [Verdict.WHOLE]
