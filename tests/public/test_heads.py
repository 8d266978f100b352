"""The sixty-second promise, on an injected clock."""

import asyncio
import random

import pytest

from gateway.publishing.actions.settings import protect, purge
from gateway.site.records import new_operation
from gateway.stamps import Stamps
from tests.support.gateways import Clock, eventually, running_gateway
from tests.support.sites import new_site, publish
from tests.support.stores import fail, nothing, round_trips

pytestmark = pytest.mark.anyio


@pytest.fixture
async def remote_site(tmp_path, real_store):
    """A site published through another machine's gateway, which shares only the store."""
    async with running_gateway(tmp_path / "elsewhere", real_store, Clock()) as elsewhere:
        yield new_site(elsewhere.storage)


async def visit(gateway, site, path=""):
    reply = await gateway.http.get(site.address.path + path)
    return reply.content if reply.status_code == 200 else reply.status_code


async def test_no_browser_keeps_a_replaced_site_past_sixty_seconds(gateway, clock, remote_site):
    dice, replaced_at, stale_replies = random.Random(5), {}, 0
    await publish(remote_site, {"index.html": b"0"})
    for _ in range(250):
        clock.now += dice.choice([0.25, 0.9, 4, 19.5, 59.5, 60])
        if dice.random() < 0.3:
            replaced_at[len(replaced_at)] = clock.now
            await publish(remote_site, {"index.html": b"%d" % len(replaced_at)})
        reply = await gateway.http.get(remote_site.address.path)
        assert reply.headers["cache-control"] == "public, max-age=60"
        if (replaced := replaced_at.get(int(reply.content))) is not None:
            stale_replies += 1
            assert clock.now + 60 - int(reply.headers["age"]) <= replaced + 60
            assert clock.now < replaced + 60
    assert stale_replies > 10


@pytest.mark.parametrize("path", ["", "about"])
async def test_with_the_store_down_a_site_lasts_to_the_bound_then_gets_502(
    gateway, store, clock, path
):
    site = new_site(gateway.storage)
    await publish(site, {"index.html": b"up", "about.html": b"up", "cold.html": b"cold"})
    assert await visit(gateway, site, path) == b"up"
    clock.now += 600
    assert await visit(gateway, site, path) == b"up"
    store.before = fail
    clock.now += 59.5
    reply = await gateway.http.get(site.address.path + path)
    assert (reply.content, reply.headers["age"]) == (b"up", "60")
    assert await visit(gateway, site, "cold.html") == 502
    clock.now += 0.5
    assert await visit(gateway, site, path) == 502
    assert await visit(gateway, new_site(gateway.storage)) == 502
    store.before = nothing
    assert await visit(gateway, site, path) == b"up"


async def test_a_cached_page_takes_one_round_trip_after_a_quiet_minute(gateway, store, clock):
    await publish(site := new_site(gateway.storage), {"index.html": b"page"})
    await visit(gateway, site)
    clock.now += 60
    store.calls.clear()
    assert (await round_trips(store, visit(gateway, site)), len(store.calls)) == ((b"page", 1), 2)


@pytest.mark.parametrize("was_live", [False, True])
async def test_a_new_version_is_never_paired_with_a_ledger_from_before_its_password(
    gateway, store, clock, remote_site, was_live
):
    if was_live:
        await publish(remote_site, {"index.html": b"public"})
    await visit(gateway, remote_site)
    clock.now += 60
    has_read_ledger = asyncio.Event()

    async def note(_, key):
        if key.startswith("ledger/"):
            has_read_ledger.set()

    async def overtake(_, key):
        if key.startswith("sites/"):
            await has_read_ledger.wait()
            await remote_site.do(protect, "open sesame")
            await publish(remote_site, {"index.html": b"secret"})

    store.before, store.after = overtake, note
    assert await visit(gateway, remote_site) == 307


async def test_a_failed_head_read_is_no_reason_to_try_the_pointer(gateway, store):
    store.before = fail
    assert await visit(gateway, new_site(gateway.storage)) == 502
    assert store.reads("m/") == []


async def test_a_busy_site_is_confirmed_without_making_visitors_wait(
    gateway, store, clock, remote_site
):
    await publish(remote_site, {"index.html": b"old"})
    await visit(gateway, remote_site)
    await publish(remote_site, {"index.html": b"new"})
    clock.now += 6
    answer = asyncio.Event()
    store.before = lambda *_: answer.wait()
    assert [await visit(gateway, remote_site) for _ in range(3)] == [b"old"] * 3
    answer.set()

    async def renewed():
        return await visit(gateway, remote_site) == b"new"

    await eventually(renewed)
    assert len(store.reads("sites/")) == 3  # at first, to confirm, and after the change


@pytest.mark.parametrize("size", [9, 3_000_000], ids=["cached", "streamed"])
@pytest.mark.parametrize(
    "shared", [{}, {"index.html": b"home"}], ids=["pack removed", "pack zeroed"]
)
async def test_a_version_that_another_gateway_purged_gives_way_to_the_live_one(
    gateway, remote_site, size, shared
):
    await publish(remote_site, {"file": b"1" * size, **shared})
    assert await visit(gateway, remote_site, "absent") == 404
    await publish(remote_site, {"file": b"2" * size, **shared})
    await remote_site.do(purge, ["1"], None, False)
    assert await visit(gateway, remote_site, "file") == b"2" * size


async def test_a_damaged_file_leaves_the_rest_of_its_site_cached(gateway, store):
    await publish(site := new_site(gateway.storage), {"a": b"cached", "b": b"lost"})
    await visit(gateway, site, "a")
    for key in await store.keys("pack/", 9):
        await store.delete(key)
    assert await visit(gateway, site, "b") == 502
    store.calls.clear()
    assert (await visit(gateway, site, "a"), store.calls) == (b"cached", [])


async def test_a_slow_read_never_puts_an_older_head_back(gateway, store):
    site, has_read, release = new_site(gateway.storage), asyncio.Event(), asyncio.Event()
    await publish(site, {"index.html": b"old"})

    async def hold_once(*_):
        store.after = nothing
        has_read.set()
        await release.wait()

    store.after = hold_once
    slow_visit = asyncio.create_task(visit(gateway, site))
    await has_read.wait()
    await publish(site, {"index.html": b"new"})
    assert await visit(gateway, site) == b"new"
    release.set()
    await slow_visit
    store.calls.clear()
    assert (await visit(gateway, site), store.calls) == (b"new", [])


async def test_a_head_that_runs_out_during_a_slow_file_read_is_not_used(
    gateway, store, clock, remote_site
):
    await publish(remote_site, {"index.html": b"old"})

    async def dawdle(_, key):
        if key.startswith("pack/"):
            store.after = nothing
            await publish(remote_site, {"index.html": b"new"})
            clock.now += 61

    store.after = dawdle
    assert await visit(gateway, remote_site) == b"new"


async def test_every_worker_follows_a_write_at_once_even_with_its_reply_lost(
    gateway, store, real_store, clock, tmp_path
):
    async def lose_the_reply(method, key):
        if method == "write" and key.startswith("sites/"):
            await fail()

    site, store.after = new_site(gateway.storage), lose_the_reply
    async with running_gateway(tmp_path / "data", real_store, clock) as sibling:
        assert await visit(sibling, site) == 404
        for body in (b"one", b"two"):
            await publish(site, {"index.html": body})
            assert [await visit(each, site) for each in (sibling, gateway)] == [body] * 2


async def test_a_write_to_one_site_leaves_the_others_cached(gateway, store):
    quiet, busy = (new_site(gateway.storage, slug, "a" * 64) for slug in ("quiet", "busy"))
    await publish(quiet, {"index.html": b"quiet"})
    await visit(gateway, quiet)
    await publish(busy, {"index.html": b"busy"})
    store.calls.clear()
    assert (await visit(gateway, quiet), store.calls) == (b"quiet", [])


async def test_a_retry_after_a_kill_between_head_and_stamp_is_served_at_once(gateway, monkeypatch):
    site, operation = new_site(gateway.storage), new_operation(1)
    await publish(site, {"index.html": b"old"})
    assert await visit(gateway, site) == b"old"
    with monkeypatch.context() as killed:
        killed.setattr(Stamps, "renew", nothing)
        await publish(site, {"index.html": b"new"}, operation)
    assert await visit(gateway, site) == b"old"
    assert (await publish(site, {"index.html": b"new"}, operation)).idempotent
    assert await visit(gateway, site) == b"new"


async def test_reading_an_unchanged_head_leaves_the_site_cached(gateway, store):
    await publish(site := new_site(gateway.storage), {"index.html": b"page"})
    await visit(gateway, site)
    await site.state()
    store.calls.clear()
    assert (await visit(gateway, site), store.calls) == (b"page", [])
