import random

import pytest

from gateway.api.routes.traffic import daily_totals
from gateway.publishing.signed import SignedRecords
from gateway.site.keys import Address
from gateway.site.traffic import Hit
from tests.support.api import Publisher, refusal
from tests.support.maintenance import gc, keys_under
from tests.support.processes import Terminal
from tests.support.stores import fail, get, nothing, put
from tests.support.traffic import record, view

pytestmark = pytest.mark.anyio


@pytest.fixture
async def docs(api):
    await api.publish({"index.html": b"home"})
    return Address(api.key8, "docs")


async def traffic(api, path="/sites/docs/traffic", **query):
    return (await api.call("GET", path, params=query)).raise_for_status().json()


def crowd(sites):
    """Visits to other namespaces, with paths that do not compress."""
    dice = random.Random(0)
    addresses = [Address(dice.randbytes(4).hex(), "site") for _ in range(sites)]
    return [view(address, dice.randbytes(99).hex()) for address in addresses]


async def test_a_sites_days_and_paths_are_summed_over_the_workers(api, store, docs):
    await record(store, [view(docs), view(docs, "é"), Hit(docs, "a\udcff", 404)])
    await record(store, [view(docs, "é"), Hit(docs, "", 502), Hit(docs, None, 308)])
    await record(store, [view(docs, "é"), view(docs._replace(slug="docs-2"))], days_ago=2)
    await record(store, [view(docs, "earlier")], days_ago=3)
    reply = await traffic(api, days=3)
    figures = ("requests", "pageViews", "bytes", "notFound", "errors", "incomplete")
    assert [[day[name] for name in figures] for day in reply["days"]] == [
        [1, 1, 10, 0, 0, False],
        [0, 0, 0, 0, 0, False],
        [6, 3, 60, 1, 1, False],
    ]
    assert reply["pages"] == [{"path": "/é", "views": 3}, {"path": "/", "views": 1}]
    assert reply["missing"] == [{"path": "/a\ufffd", "requests": 1}]
    await api.delete(1)
    assert await traffic(api, days=3) == reply


async def test_a_token_sees_only_its_namespace_or_its_site(gateway, api, store, docs):
    other = await Publisher.new(gateway)
    hits = [view(docs), view(docs._replace(slug="docs-2")), view(Address(other.key8, "docs"))]
    await record(store, hits + crowd(300), days_ago=1)

    async def seen_by(who):
        sites = (await traffic(who, "/traffic", days=2))["sites"]
        return {(site["key8"], site["slug"]): site["pageViews"] for site in sites}

    assert await seen_by(api) == {docs: [1, 0], (api.key8, "docs-2"): [1, 0]}
    assert await seen_by(await api.member("sites:read", site="docs")) == {docs: [1, 0]}
    assert await seen_by(other) == {(other.key8, "docs"): [1, 0]}
    assert refusal(await other.call("GET", "/sites/docs/traffic")) == (404, "NOT_FOUND")


@pytest.mark.parametrize("days", ["0", "91", "-1", "1.5", "many", ""])
async def test_a_bad_number_of_days_is_refused(api, docs, days):
    for path in ("/traffic", "/sites/docs/traffic"):
        reply = await api.call("GET", path, params={"days": days})
        assert (refusal(reply), "days" in reply.text) == ((400, "BAD_REQUEST"), True)


async def test_the_reads_do_not_grow_with_the_sites(gateway, api, store, docs):
    hits = [view(docs), *crowd(2000)]
    for days_ago in (0, 2, 2, 3):
        await record(store, hits, days_ago)
    for stored_records in (4, 3):
        store.calls.clear()
        assert (await traffic(api))["pages"] == [{"path": "/", "views": 4}]
        assert len(store.reads("traffic/")) <= 2 * stored_records
        store.calls.clear()
        everything = await daily_totals(SignedRecords(gateway.storage), (), 30)
        assert [sum(site.requests) for site in everything.sites] == [4] * 2001
        assert len(store.reads("traffic/")) == stored_records
        await gc(store)


async def test_a_record_that_is_replaced_or_condensed_while_it_is_read_counts_once(
    api, store, real_store, docs
):
    others = [view(Address("00000000", "site-" + hit.address.key8), hit.path) for hit in crowd(999)]
    worker = await record(real_store, [view(docs), *others], days_ago=2)

    async def replace():
        worker.recent.count(view(docs), 1, 0)
        await worker.write()

    for change in (replace, lambda: gc(real_store)):

        async def after_first_read(method, key, change=change):
            if method == "read" and key.startswith("traffic/"):
                store.after = nothing
                await change()

        store.after = after_first_read
        day = (await traffic(api, days=3))["days"][0]
        assert (day["requests"], day["incomplete"]) == (2, False)


async def test_a_record_that_cannot_be_read_marks_its_day_and_fails_nothing(api, store, docs):
    await record(store, [view(docs)], days_ago=1)
    (key,) = await keys_under(store, "traffic/")
    for days_ago in (1, 0):
        await record(store, [view(docs)], days_ago)

    async def check():
        days = (await traffic(api, days=2))["days"]
        assert [(day["requests"], day["incomplete"]) for day in days] == [(1, True), (1, False)]
        assert (await traffic(api, "/traffic"))["incomplete"] == [days[0]["date"]]

    store.before = lambda _, subject: fail() if subject == key else nothing()
    await check()
    store.before = nothing
    whole = await get(store, key)
    for damaged in (b"", b"{}", b"\xff" * 99, whole[:40], whole[:9] + b"x" + whole[10:]):
        await put(store, key, damaged)
        await check()
    store.before = lambda _, subject: fail() if subject.startswith("traffic/") else nothing()
    assert refusal(await api.call("GET", "/traffic")) == (502, "STORAGE_UNAVAILABLE")


async def test_the_command_draws_the_days_and_keeps_paths_as_text(
    gateway, api, store, docs, tmp_path
):
    await record(store, [view(docs)] * 8 + [Hit(docs, "\x1b[2J\nx", 404)])
    await record(store, [view(docs)], days_ago=2)
    done = await Terminal(tmp_path, gateway.url, api.token).run("traffic", "docs", "--days", "3")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["Page", "views", "9", "8", "▁·█"] in lines
    assert lines[-4:] == [["9", "/"], [], ["REQUESTS", "MISSING"], ["1", r"/\x1b[2J\nx"]]
