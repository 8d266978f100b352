import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.data_folder import DataFolder
from gateway.errors import PublishError
from gateway.maintenance import daily
from gateway.maintenance.marks import LEASE_SECONDS
from gateway.site.index import index_id
from gateway.site.keys import INDEX, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.site.records import SiteRecord, timestamp
from gateway.storage.embedded.store import EmbeddedStore
from gateway.versions import direct
from signer import Code, Refusal
from tests.support.api import Publisher
from tests.support.content import document
from tests.support.gateways import Clock, eventually
from tests.support.maintenance import gc, keys_under, set_layout
from tests.support.retention import files_of, keep, losses, noise, objects_in, roll_back
from tests.support.sites import artifact_of, delete, new_site, publish, publish_flat
from tests.support.stores import fail, nothing, put

pytestmark = pytest.mark.anyio

DAY = 86_400


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


@pytest.fixture
def later():
    return Clock(time.time() + 60)


async def expired(store, site):
    return sorted((await site.ledger()).expired_revisions())


async def stored_files(store, names):
    everything = b"".join((await objects_in(store)).values())
    return "".join(name for name in names if files_of(name)[f"{name}.txt"] in everything)


async def put_flat(store, site, files):
    digest = artifact_of(files).digest
    for path, body in files.items():
        await put(store, artifact_prefix(site.address.key8, digest) + path, body)
    return digest


async def test_without_a_policy_every_version_stays(site, store):
    await publish_flat(site, files_of("a"))
    for name in "bc":
        await publish(site, files_of(name))
    await delete(site)
    await gc(store)
    assert (await expired(store, site), await stored_files(store, "abc")) == ([], "abc")
    assert losses(await objects_in(store)) == []


async def test_a_flat_site_without_a_policy_gets_no_ledger(site, store):
    await publish_flat(site, files_of("a"))
    store.calls.clear()
    await gc(store)
    assert store.changes() == []


@pytest.mark.parametrize("write", [publish, publish_flat])
async def test_a_policy_frees_only_what_expired_versions_had(site, store, write):
    for names in ("a", "b", "bc", "d"):
        await write(site, files_of(*names))
    await keep(site, last=2)
    before = await objects_in(store)
    planned = await gc(store, dry_run=True)
    assert await objects_in(store) == before
    report, after = await gc(store), await objects_in(store)
    assert report == planned
    assert report.removed_bytes == sum(len(before[key]) for key in before.keys() - after.keys())
    assert (await expired(store, site), await stored_files(store, "abcd")) == ([1, 2], "bcd")
    assert losses(after) == []
    assert all(key in after for key in before if key.startswith(("ops/", "sites/")))
    with pytest.raises(PublishError, match="expired"):
        await roll_back(site, 2)
    await roll_back(site, 3)
    await write(site, files_of("a"))
    assert losses(await objects_in(store)) == []


@pytest.mark.parametrize(
    ("rules", "grace", "gone"),
    [
        ({"last": 1}, 0, [1, 2, 3]),
        ({"last": 9}, 0, []),
        ({"days": 15}, 0, [1]),
        ({"days": 5}, 0, [1, 2]),
        ({"days": 5, "last": 3}, 0, [1]),
        ({"days": 15, "last": 1}, 0, [1]),
        ({"last": 1}, DAY, [1, 2]),
    ],
)
async def test_a_version_ages_from_when_it_was_replaced(site, store, rules, grace, gone):
    for age in (100, 20, 10, 0.5):
        site.clock = Clock(time.time() - age * DAY)
        await publish(site, files_of(str(age)))
    await keep(site, **rules)
    await gc(store, grace=grace)
    assert await expired(store, site) == gone


async def test_a_deleted_site_ages_out_whole(site, store, later):
    await publish(site, files_of("a"))
    await delete(site)
    await keep(site, days=1)
    await gc(store, clock=later)
    assert await stored_files(store, "a") == "a"
    later.now += DAY
    await gc(store, clock=later)
    assert await keys_under(store, "pack/") == await keys_under(store, "index/") == []


async def test_a_v1_head_is_a_version_like_any_other(site, store):
    digest, moment = await put_flat(store, site, files_of("a")), timestamp(0)
    facts = {"digest": digest, "source_digest": f"sha256:{digest}", "files": 1, "bytes": 2000}
    times = {"created_at": moment, "updated_at": moment}
    head = SiteRecord(v=1, revision=7, notes=0, **site.address._asdict(), **facts, **times)
    await put(store, site.address.head_key, head.encode())
    for name in "bc":
        await gc(store)
        await publish(site, files_of(name))
    await gc(store)
    assert await stored_files(store, "abc") == "abc"
    await keep(site, last=2)
    await gc(store)
    assert (await expired(store, site), await stored_files(store, "abc")) == ([7], "bc")


async def test_abandoned_uploads_wait_out_the_grace(gateway, store, later):
    api = await Publisher.new(gateway)
    request = await api.staged(files_of("a"))
    await api.staged(files_of("b"), slug="never")
    await put_flat(store, new_site(gateway.storage, owner=api.owner), files_of("c"))
    await put(store, f"vault/{api.key8}/{0:064}-2000", files_of("d")["d.txt"])
    for wait in (0, DAY - 120):
        later.now += wait
        report = await gc(store, grace=DAY, clock=later)
        assert (report.removed_objects, report.waiting_bytes > 6000) == (0, True)
    assert (await api.put(request)).is_success
    later.now += 120
    await gc(store, grace=DAY, clock=later)
    assert (await stored_files(store, "abcd"), await keys_under(store, "plan/")) == ("a", [])


async def test_previews_stay_until_they_end(api, store, later):
    await api.publish(files_of("a"))
    await api.save_draft(document("Linked"))
    await api.preview_draft()
    for name in "cd":
        await api.preview(name, files_of(name))
    await api.call("DELETE", "/sites/docs/previews/d")
    for wait, files, indexes in ((0, "ac", 3), (3700, "ac", 2), (30 * DAY, "a", 1)):
        later.now += wait
        await gc(store, clock=later)
        assert await stored_files(store, "acd") == files
        assert len(await keys_under(store, "index/")) == indexes
    assert await api.previews() == {}


async def test_a_dry_run_tells_all_that_the_policy_will_free(site, store):
    for name in "abc":
        await publish(site, {"large": noise(name, 100_000)})
    await keep(site, last=1)
    planned = await gc(store, grace=DAY, dry_run=True)
    assert (planned.expired_versions, planned.removed_bytes) == (0, 0)
    assert planned.waiting_bytes == (await gc(store)).removed_bytes > 200_000


@pytest.mark.parametrize("record", ["sites/", "ledger/", "receipt", "index", "lost index"])
async def test_what_cannot_be_read_keeps_all_that_it_might_name(gateway, site, store, record):
    other = new_site(gateway.storage, "other", site.namespace.owner)
    for each, names in ((site, "abc"), (other, "xy")):
        await publish_flat(each, files_of(names[0]))
        receipts = [await publish(each, files_of(name)) for name in names[1:] + "z"]
        await keep(each, last=1)
        if each is site:
            index = INDEX(*site.address, index_id(receipts[-1].head))
    keys = (key for key in await objects_in(store) if "/docs" in key and record in key)
    key = index if "index" in record else next(keys)
    await (store.delete(key) if record == "lost index" else put(store, key, b"{"))
    report = await gc(store)
    assert report.problems[0].startswith(f"{site.address.key8}/docs: ")
    assert await stored_files(store, "bcy") == "bc"
    assert await stored_files(store, "ax") == "ax"


async def test_flat_artifacts_stay_for_other_sites_pointers_and_a_worker(gateway, site, store):
    await publish_flat(new_site(gateway.storage, "other", site.namespace.owner), files_of("a"))
    for name in "abcd":
        await publish_flat(site, files_of(name))
    pointer = json.dumps({"digest": artifact_of(files_of("b")).digest}).encode()
    await put(store, f"m/{site.address.key8}/legacy", pointer)
    await keep(site, last=1)
    await set_layout(store, "worker")
    await gc(store)
    assert await stored_files(store, "abcd") == "abcd"
    await set_layout(store, "packed")
    await gc(store)
    assert await stored_files(store, "abcd") == "abd"


async def test_a_pointer_passes_once_its_collected_artifact_is_whole_again(gateway, site, store):
    digest = await put_flat(store, site, files_of("a", "b"))
    key, body = site.address.pointer_key, json.dumps({"digest": digest}).encode()
    await gc(store)
    await put(store, artifact_prefix(site.address.key8, digest) + "a.txt", files_of("a")["a.txt"])
    await gc(store, grace=DAY)  # This marks the digest again, and must not make it pass for whole.
    with pytest.raises(Refusal) as refused:
        await gateway.storage.put(key, body)
    assert refused.value.code is Code.ARTIFACT_COLLECTED
    await put_flat(store, site, files_of("a", "b"))
    await gateway.storage.put(key, body)


async def test_a_dead_collector_blocks_a_digest_only_for_its_lease(site, store):
    for ago, is_blocked in ((0, True), (LEASE_SECONDS, False)):
        files = files_of(f"ago{ago}")
        await put_flat(store, site, files)
        store.before = lambda method, _: fail() if method == "delete" else nothing()
        assert (await gc(store, clock=Clock(time.time() - ago))).problems
        store.before = nothing
        if is_blocked:
            with pytest.raises(PublishError, match="collected: publish them with a new operation"):
                await publish_flat(site, files)
            await publish(site, files)  # A packed version does not need the flat files.
        else:
            await publish_flat(site, files)


async def test_the_daily_run_collects_and_remembers_when(tmp_path, monkeypatch):
    data = DataFolder(tmp_path)
    async with EmbeddedStore.open(data.store, Clock(time.time() - 2 * DAY)) as store:
        await put(store, f"vault/abcd1234/{0:064}-1", b"x")
    monkeypatch.setattr(daily, "_FIRST_RUN_SECONDS", 0)

    async def has_run():
        return data.read("collected")

    async with daily.collecting_daily(None, data):
        await eventually(has_run)
    async with EmbeddedStore.open(data.store) as store:
        assert await keys_under(store, "vault/") == []


async def test_folders_are_found_across_pages(store, monkeypatch):
    monkeypatch.setattr(direct, "_PAGE", 2)
    for key in [
        "a-b/1",
        "a/1",
        "a/2",
        "a/3",
        "a/😀",
        "a0/1",
        "file",
        "z/\U0010ffff",
        "z/\U0010ffff1",
    ]:
        await put(store, f"q/{key}", b"")
    assert await direct.StoreRecords(store).folders("q/") == ["a", "a-b", "a0", "z"]


@given(st.lists(st.lists(st.integers(1, 30))))
def test_expired_revisions_are_kept_as_the_fewest_ranges(batches):
    ledger, all_of_them = Ledger(), {each for batch in batches for each in batch}
    for batch in batches:
        ledger = Ledger.decode(ledger.expiring(batch).encode())
    assert {each for each in range(32) if ledger.has_expired(each)} == all_of_them
    assert len(ledger.expired) == sum(each - 1 not in all_of_them for each in all_of_them)
