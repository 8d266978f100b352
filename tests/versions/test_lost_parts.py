"""Every feature takes the same view of a version that has lost a part."""

import pytest

from gateway.maintenance.check import Verdict
from gateway.site.index import index_id
from gateway.site.keys import DOMAINS, HISTORY, INDEX, artifact_prefix
from tests.support.api import refusal, site_of
from tests.support.content import DECORATIONS, page
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import check_sites, copy_store, gc, keys_under, verdicts
from tests.support.retention import files_of
from tests.support.sites import artifact_of, publish, publish_flat
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio

DAMAGED = (502, "STORAGE_INVALID")


@pytest.fixture
def site(gateway, api):
    return site_of(gateway, api)


async def lose_index(store, site, head):
    await store.delete(key := INDEX(*site.address, index_id(head)))
    return key


async def test_a_flat_version_that_lost_a_file_is_neither_listed_nor_built_on(api, site, store):
    files = {"index.html": page("Home")} | files_of("a", "b")
    await publish_flat(site, files)
    await store.delete(artifact_prefix(api.key8, artifact_of(files).digest) + "b.txt")
    assert refusal(await api.call("GET", "/sites/docs/files")) == DAMAGED
    assert refusal(await api.set_content(1, **DECORATIONS)) == DAMAGED
    assert (await site.state()).revision == 1
    assert await verdicts(store) == [Verdict.DAMAGED]


async def test_a_file_whose_index_is_lost_is_not_said_to_be_absent(api, site, store):
    await lose_index(store, site, (await publish(site, files_of("a"))).head)
    reading = await api.call("POST", "/sites/docs/files/read", {"pieces": [{"path": "a.txt"}]})
    assert refusal(reading) == refusal(await api.call("GET", "/sites/docs/files")) == DAMAGED
    assert (await api.visit("a.txt")).status_code == 502


async def test_an_old_version_that_lost_its_index_is_named_by_all_and_keeps_its_packs(
    api, site, store, tmp_path
):
    old = (await publish(site, files_of("a"))).head
    await publish(site, files_of("b"))
    index = await get(store, INDEX(*site.address, index_id(old)))
    key, packs = await lose_index(store, site, old), await keys_under(store, "pack/")

    (problem,) = (await gc(store)).problems
    assert ("version 1" in problem, await keys_under(store, "pack/")) == (True, packs)
    (finding,) = await check_sites(store)
    assert (finding.verdict, finding.reason[:10]) == (Verdict.DAMAGED, "version 1:")
    copied = await copy_store(store, MemoryStore(tmp_path))
    assert list(copied.held_back) == [f"{site.address}, version 1"]
    assert [each["damaged"] for each in await api.versions()] == [False, True]
    assert refusal(await api.restore(1, 2)) == DAMAGED

    await put(store, key, index)
    assert (await api.restore(1, 2)).is_success


async def test_check_covers_previews_and_domains(api, site, store):
    await api.publish(files_of("a"))
    await api.preview("next", files_of("b"))
    await store.delete(INDEX(*site.address, (await site.ledger()).previews["next"].index_id))
    await put(store, DOMAINS, b"[]")
    domains_finding, site_finding = await check_sites(store)
    assert (site_finding.verdict, site_finding.reason[:13]) == (Verdict.DAMAGED, "preview next:")
    assert domains_finding[:2] == (DOMAINS, Verdict.DAMAGED)


@pytest.mark.parametrize("area", ["version/", "index/"])
@pytest.mark.parametrize("is_deleted_first", [False, True])
async def test_a_version_whose_record_is_damaged_can_be_replaced_and_purged(
    api, store, area, is_deleted_first
):
    await api.publish(files_of("a"))
    await put(store, *await keys_under(store, area), b"{")
    assert await verdicts(store) == [Verdict.DAMAGED]
    if is_deleted_first:
        assert (await api.delete(1)).is_success
    lists = {"codeSnippets": [], "styleClasses": []}
    assert (await api.publish(files_of("b"), 1 + is_deleted_first, fresh=True, **lists)).is_success
    assert [each["damaged"] for each in await api.versions()] == [False, True]
    purged = await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
    assert (purged.json()["report"]["problems"], await verdicts(store)) == ([], [Verdict.WHOLE])


async def test_a_damaged_note_of_history_is_only_a_hint(api, store):
    for revision in range(3):
        await api.publish(files_of(str(revision)), revision)
    await put(store, HISTORY(api.owner, "docs", 2), b"{")
    assert [each["versionNumber"] for each in await api.versions()] == [3, 2, 1]


async def test_damaged_domains_do_not_make_a_commit_look_failed(api, store):
    await put(store, DOMAINS, b"{")
    request = await api.staged(files_of("a"))
    assert (await api.call("PUT", "/sites/docs?details=true", request)).status_code == 201
    assert (await api.restore(1, 1)).is_success
    assert refusal(await api.call("GET", "/inventory")) == DAMAGED
