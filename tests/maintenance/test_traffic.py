import time
from itertools import count

import pytest

from gateway.api.routes.traffic import daily_totals
from gateway.maintenance.check import Verdict
from gateway.versions.direct import StoreRecords
from tests.support.interleaving import Actor, MemoryStore, in_turn
from tests.support.maintenance import check_sites, copy_store, gc, keys_under
from tests.support.sites import ADDRESS
from tests.support.stores import WatchedStore, fail, get, nothing, put
from tests.support.traffic import DAY, record, view

pytestmark = pytest.mark.anyio


async def requests(store):
    """Returns each day's requests, for the days that have any, and how many are incomplete."""
    totals = await daily_totals(StoreRecords(store), (), 90)
    return [each for each in totals.sites[0].requests if each], len(totals.incomplete)


async def visited(folder, *days_ago):
    store = WatchedStore(MemoryStore(folder))
    for each in days_ago:
        await record(store, [view(ADDRESS)], each)
    return store


async def test_gc_condenses_past_days_and_removes_the_oldest(tmp_path):
    store = await visited(tmp_path, 90, 89, 2, 2, 2, 0, 0)
    before = await keys_under(store, "traffic/")
    assert (await gc(store, dry_run=True)).removed_objects == 5
    assert await keys_under(store, "traffic/") == before
    assert (await gc(store)).removed_objects == 5
    assert (len(await keys_under(store, "traffic/")), await requests(store)) == (4, ([1, 3, 2], 0))
    store.calls.clear()
    await gc(store)
    assert store.changes() == []
    await record(store, [view(ADDRESS)], 2)
    await gc(store)
    assert (len(await keys_under(store, "traffic/")), await requests(store)) == (4, ([1, 4, 2], 0))
    await gc(store, clock=lambda: time.time() + 91 * DAY)
    assert await keys_under(store, "traffic/") == []


@pytest.mark.parametrize("hook", ["before", "after"])
async def test_whichever_request_of_gc_fails_the_figures_stay(tmp_path, hook):
    for failing in count():
        store, calls = await visited(tmp_path, 2, 2), count()

        async def fail_from_then_on(_, key, calls=calls, failing=failing):
            if str(key).startswith("traffic/") and next(calls) >= failing:
                await fail()

        setattr(store, hook, fail_from_then_on)
        report = await gc(store)
        setattr(store, hook, nothing)
        assert await requests(store) == ([2], 0)
        await gc(store)
        assert (len(await keys_under(store, "traffic/")), await requests(store)) == (1, ([2], 0))
        if not report.problems:
            assert failing > 5
            break


async def test_two_collectors_count_nothing_twice_and_lose_nothing(tmp_path):
    for calls in count():
        store = await visited(tmp_path, 2, 2)
        store.before, first = in_turn, Actor(lambda store=store: gc(store))
        await first.run(calls)
        was_done = first.is_done
        await record(store, [view(ADDRESS)], 2)
        await gc(store)
        await first.run()
        assert await requests(store) == ([3], 0)
        if was_done:
            break


async def test_check_names_a_damaged_record_and_gc_gives_it_up(tmp_path):
    store = await visited(tmp_path, 2, 2)
    for left in (1, 0):  # First a worker's record is damaged, and then the condensed one.
        key = (await keys_under(store, "traffic/"))[0]
        await put(store, key, (await get(store, key))[:-1])
        assert [each[:2] for each in await check_sites(store)] == [(key, Verdict.DAMAGED)]
        assert ((await gc(store)).problems, await check_sites(store)) == ([], [])
        totals = await daily_totals(StoreRecords(store), (), 3)
        assert ([site.requests[0] for site in totals.sites], totals.incomplete) == (
            [1] * left,
            totals.dates[:1],
        )


async def test_a_copy_has_the_same_figures_before_and_after_gc(tmp_path):
    source, target = await visited(tmp_path, 2, 2), MemoryStore(tmp_path)
    worker = await record(source, [view(ADDRESS)])
    assert (await copy_store(source, target)).held_back == {}
    assert await requests(target) == ([2, 1], 0)
    worker.recent.count(view(ADDRESS), 1, 0)
    await worker.write()
    await gc(source)
    for prune in (False, True):
        await copy_store(source, target, prune=prune)
        assert await requests(target) == ([2, 2], 0)
    assert await keys_under(target, "traffic/") == await keys_under(source, "traffic/")
