"""The inventory, the activity, and the operator's credential."""

import random
import time

import pytest

from gateway.publishing.actions.domains import add_domain, remove_domain
from gateway.site.contract import NAMESPACE_HEADER
from gateway.site.keys import JOURNAL, LEDGER
from gateway.site.operator import OperatorCredentials
from gateway.versions.direct import StoreRecords
from tests.support.api import Publisher, operation, refusal, site_of, tokens_of
from tests.support.content import DECORATIONS, page
from tests.support.gateways import SECRET
from tests.support.maintenance import gc, set_layout
from tests.support.retention import files_of, keep, noise
from tests.support.sites import delete, publish, publish_flat, write_flat
from tests.support.stores import put

pytestmark = pytest.mark.anyio

HOME = {"index.html": page("Home")}


class Operator(Publisher):
    def __init__(self, gateway, key8="", secret=SECRET, age=0):
        super().__init__(gateway.http, OperatorCredentials([secret]).issue(time.time() - age))
        self.key8 = key8

    async def call(self, method, path, body=None, headers=None, **options):
        named = {NAMESPACE_HEADER: self.key8} | (headers or {})
        return await super().call(method, path, body, named, **options)


async def rows(api, **query):
    found, query = {}, dict(query)
    while True:
        reply = (await api.call("GET", "/inventory", params=query)).raise_for_status().json()
        assert found.keys().isdisjoint(f"{row['key8']}/{row['slug']}" for row in reply["sites"])
        found |= {f"{row['key8']}/{row['slug']}": row for row in reply["sites"]}
        if not (after := reply["nextAfter"]):
            return found
        query["after"] = after


async def row(api, slug="docs"):
    found = (await api.call("GET", f"/inventory/{slug}")).raise_for_status().json()["site"]
    assert (await rows(api)).get(f"{api.key8}/{slug}", found) == found
    return found


async def events(api, path="/sites/docs/activity", **query):
    found = []
    while True:
        reply = (await api.call("GET", path, params=query)).raise_for_status().json()
        found += reply["events"]
        if not (before := reply["nextBefore"]):
            return found
        query["before"] = before


async def test_the_operator_acts_in_any_namespace_under_its_own_name(gateway, stranger):
    await stranger.publish({"index.md": b"Notes"}, kind="vault")
    operator = Operator(gateway, stranger.key8)
    assert (await operator.publish(HOME, 1)).is_success
    assert (await stranger.visit()).content == HOME["index.html"]
    assert (await events(stranger))[0]["by"] == {"id": None, "label": "operator"}
    member = await operator.member("sites:read")
    assert (await member.get()).is_success


async def test_no_other_credential_reaches_another_namespace(gateway, api, stranger):
    await api.publish(HOME)
    forged = [Operator(gateway, api.key8, secret="x" * 32), Operator(gateway, api.key8, age=901)]
    forged.append(Operator(gateway, api.key8, age=-86_400))
    for each in forged:
        assert refusal(await each.get()) == (401, "UNAUTHORIZED")
    assert refusal(await Operator(gateway).get()) == (400, "BAD_REQUEST")
    assert refusal(await Operator(gateway, "00000000").get()) == (404, "NOT_FOUND")
    for path in ("/inventory", "/inventory/docs", "/activity", "/traffic", "/sites/docs"):
        reply = await stranger.call("GET", path, headers={NAMESPACE_HEADER: api.key8})
        assert refusal(reply) == (403, "FORBIDDEN")
    assert await rows(stranger) == await rows(stranger, after="00000000") == {}


async def test_a_row_says_what_a_site_has(gateway, api, store, scrypts):
    site, member = site_of(gateway, api), await api.member("publish:write")
    await api.publish(HOME | {"a.bin": noise("a", 500_000)})
    await member.publish(HOME | {"a.bin": noise("b", 500_000)}, 1)
    await api.preview("next", HOME)
    await api.call("PUT", "/sites/docs/password", {"password": "open sesame"})
    await keep(site, last=1)
    await add_domain(site.records, "docs.example.com", str(site.address))
    store.calls.clear()
    found = await row(api)
    assert store.reads("pack/") == []
    wanted = {"status": "live", "revision": 2, "versions": 2, "previews": 1, "protected": True}
    wanted |= {"domains": ["docs.example.com"], "retention": {"last": 1, "days": None}}
    wanted |= {"updatedBy": {"id": member.id, "label": "colleague"}, "files": 2}
    assert found.items() >= wanted.items()
    assert 2 * found["bytes"] < found["storedBytes"] < 2.05 * found["bytes"]
    await gc(store)
    found = await row(api)
    assert (found["versions"], round(found["storedBytes"] / found["bytes"], 1)) == (1, 1)


@pytest.mark.parametrize("seed", range(4))
async def test_the_count_and_the_space_are_those_of_any_history(gateway, api, store, seed):
    dice, site, records = random.Random(seed), site_of(gateway, api), StoreRecords(store)
    await set_layout(store, dice.choice(["packed", "worker"]))
    await publish(site, files_of("first"))
    for step in range(12):
        match dice.choice(["publish", "publish", "flat" if seed % 2 else "publish", "end", "gc"]):
            case "publish":
                await publish(site, files_of(str(step)))
            case "flat":
                await publish_flat(site, files_of(str(step)))
            case "end":
                await delete(site)
            case "gc":
                await keep(site, last=3)
                await gc(store)
        found, kept = await row(api), [it for it in await api.versions() if not it["expired"]]
        sizes = [
            it.size for area in ("pack/", "index/", "s/") for it in await records.entries(area)
        ]
        assert (found["versions"], found["storedBytes"]) == (len(kept), sum(sizes))


async def test_every_site_is_listed_once_and_none_fails_the_list(gateway, store):
    owners = sorted([await Publisher.new(gateway) for _ in range(4)], key=lambda it: it.key8)
    for owner in owners:
        for slug in ("a", "a-b", "gone"):
            await owner.publish(HOME, slug=slug)
        await owner.delete(1, "gone")
    first, second, third, last = owners
    await put(store, f"sites/{first.key8}/a.json", b"{")
    await put(store, LEDGER(second.key8, "a"), b"[]")
    await third.preview("only", HOME)
    digest = (await write_flat(site_of(gateway, last), files_of("a"))).digest
    await put(store, f"m/{last.key8}/old", b'{"digest": "%s"}' % digest.encode())

    wanted = {f"{it.key8}/{slug}": "live" for it in owners for slug in ("a", "a-b")}
    wanted |= {f"{it.key8}/gone": "deleted" for it in owners}
    wanted |= {f"{first.key8}/a": "damaged", f"{second.key8}/a": "damaged"}
    wanted |= {f"{third.key8}/docs": "never published", f"{last.key8}/old": "live"}
    for limit in (1, 4, 500):
        found = await rows(Operator(gateway), limit=limit)
        assert {name: each["status"] for name, each in found.items()} == wanted
    assert (await row(last, "old"))["storedBytes"] == 2000
    assert "sites/" in (await row(first, "a"))["damaged"]
    assert [each["action"] for each in await events(first, "/activity", limit=1)].count(
        "damaged"
    ) == 1
    narrow = await last.member("sites:read", site="a")
    assert list(await rows(narrow)) == [f"{last.key8}/a"]
    assert {each["slug"] for each in await events(narrow, "/activity")} == {"a"}


async def test_a_long_history_costs_a_row_and_a_page_no_more(gateway, api, store):
    async def calls():
        store.calls.clear()
        await api.call("GET", "/inventory/docs")
        await api.call("GET", "/sites/docs/activity", params={"limit": 3})
        return len(store.calls)

    site, counts = site_of(gateway, api), []
    for _ in range(2):
        for days in range(1, 11):
            await publish(site, files_of(str(days)))
            await keep(site, days=days)
        counts.append(await calls())
    assert counts[0] >= counts[1]


async def test_each_change_has_one_event_and_a_refused_one_none(gateway, api, scrypts):
    site, member = site_of(gateway, api), await api.member("publish:write", "sites:read")
    request = await member.staged(HOME) | {"commit": "abc123"}
    password, ending = {"password": "open sesame"}, {"operation": operation(5)}
    changes = [
        ("publish", lambda: member.put(request)),
        ("preview", lambda: api.preview("next", HOME | files_of("a"))),
        ("protect", lambda: api.call("PUT", "/sites/docs/password", password)),
        ("promote", lambda: api.promote("next", 1)),
        ("domain", lambda: add_domain(site.records, "a.example.com", str(site.address))),
        ("patch", lambda: api.set_content(2, **DECORATIONS)),
        ("retention", lambda: api.call("PUT", "/sites/docs/retention", {"last": 9})),
        ("rollback", lambda: api.restore(1, 3)),
        ("publish", lambda: publish_flat(site, files_of("b"), fifth)),
        ("purge", lambda: api.call("POST", "/sites/docs/purge", {"versions": ["2"]})),
        ("preview", lambda: api.call("DELETE", "/sites/docs/previews/next")),
        ("protect", lambda: api.call("DELETE", "/sites/docs/password")),
        ("delete", lambda: api.call("DELETE", "/sites/docs", ending)),
        ("member", lambda: api.call("DELETE", f"/members/{member.id}")),
    ]
    fifth = (await site.next_operation()).model_copy(update={"expected_revision": 4})
    for _, change in changes:
        for _ in range(2):  # The repeat changes nothing, or is refused.
            await change()
            time.sleep(0.002)  # noqa: ASYNC251
    await remove_domain(site.records, "a.example.com")

    whole = await events(api, "/activity")
    wanted = ["member", *(action for action, _ in changes), "domain"]
    assert [each["action"] for each in reversed(whole)] == wanted
    for limit in (1, 3):
        assert await events(api, "/activity", limit=limit) == whole
    of_site = await events(api, limit=2)
    assert of_site == [each for each in whole if each["slug"]]
    assert of_site == await events(await api.member("sites:read"), "/activity")
    authors = {each["revision"]: each["by"] and each["by"]["id"] for each in whole}
    assert [authors[each] for each in (1, 5, 6)] == [member.id, None, api.owner[:16]]
    assert of_site[-1]["details"]["commit"] == "abc123"
    assert "sesame" not in str(whole)


async def test_a_row_reads_no_history_after_a_purge_and_a_brief_one_lists_nothing(api, store):
    async def row(**query):
        store.calls.clear()
        return (await api.call("GET", "/inventory/docs", params=query)).json()["site"]

    for revision in range(8):
        await api.publish({"index.html": b"%d" % revision}, revision)
    await api.call("POST", "/sites/docs/purge", {"versions": ["7"]})
    whole = await row()
    assert (whole["versions"], len(store.reads("history/"))) == (7, 1)
    assert await row(brief=True) == whole | {"versions": None, "storedBytes": None}
    assert {method for method, _ in store.calls} <= {"read", "stat"}


async def test_later_pages_have_only_what_the_first_left_out(gateway, api):
    for slug in ("older", "newer", "newer"):
        await publish(site_of(gateway, api, slug), HOME)
    issuer = Publisher(gateway.http, await tokens_of(gateway.storage).replace(api.key8))
    members = [await each.member("sites:read") for each in (api, issuer, issuer, issuer)]
    await tokens_of(gateway.storage).revoke(issuer.owner)  # which ends three at one moment
    await publish(site_of(gateway, api, "newer"), HOME)
    whole = await events(api, "/activity")
    for limit in (1, 2):
        first = (await api.call("GET", "/activity", params={"limit": limit})).json()
        wanted = whole if limit == 1 else await events(api, "/activity")
        await api.call("DELETE", f"/members/{members[0].id}")
        for slug in ("older", f"new-{limit}"):
            await publish(site := site_of(gateway, api, slug), HOME)
            await keep(site, last=limit)
        rest = await events(api, "/activity", limit=limit, before=first["nextBefore"])
        assert first["events"] + rest == wanted


async def test_a_damaged_receipt_hides_no_later_change(api, store):
    for revision in range(4):
        await api.publish(HOME, revision)
    receipt = JOURNAL(api.owner, "docs", (await api.version(1))["version"]["id"], "receipt")
    await put(store, receipt, b"{")
    for limit in (1, 50):
        assert [each["revision"] for each in await events(api, limit=limit)] == [4, 3, 2, None]


@pytest.mark.parametrize("before", ["_=%00", "_=../../", "_=" + "x" * 3000, "docs=x", "nonsense"])
async def test_a_made_up_cursor_is_refused(api, before):
    await api.publish(HOME)
    reply = await api.call("GET", "/activity", params={"before": before})
    assert refusal(reply) == (400, "BAD_REQUEST")
