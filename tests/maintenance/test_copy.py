import itertools
import json
from contextlib import suppress

import pytest

from gateway.errors import BackendError, CommandError
from gateway.maintenance.check import Verdict
from gateway.storage.embedded.store import EmbeddedStore
from signer.keys import AREAS, Area, Writes
from tests.support.api import Publisher
from tests.support.content import DECORATIONS, document, page, patch_request
from tests.support.gateways import running_gateway
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import check_sites, copy_store, keys_under
from tests.support.sites import artifact_of, new_site, publish_flat
from tests.support.stores import WatchedStore, damage_bodies, fail, get, nothing, put, query

pytestmark = pytest.mark.anyio


@pytest.fixture
async def target(tmp_path):
    async with EmbeddedStore.open(tmp_path / "target") as store:
        yield WatchedStore(store)


@pytest.fixture
async def site(gateway):
    site = new_site(gateway.storage)
    for _ in range(2):
        await revise(site)
    return site


@pytest.fixture
async def twin(tmp_path, target, clock, site):
    """The same site, through a gateway on the target."""
    async with running_gateway(tmp_path / "other", target, clock) as other:
        yield new_site(other.storage, owner=site.namespace.owner)


async def revise(site, mark=b""):
    text = b"%d%s" % ((await site.state()).revision, mark)
    await publish_flat(site, {"index.html": text, "a/b.txt": text})


async def contents(store):
    keys = [key for area in AREAS for key in await keys_under(store, f"{area}/")]
    return {key: (await get(store, key), (await store.stat(key)).attributes) for key in keys}


async def empty(store):
    for key in await contents(store):
        await store.delete(key)


async def assert_sound(store, finished):
    """No head or prepared result without its artifact, and no head without its receipts."""
    assert {finding.verdict for finding in await check_sites(store)} <= {Verdict.WHOLE}
    everything = await contents(store)

    def records(ending, start="ops/"):
        keys = (key for key in everything if key.startswith(start) and key.endswith(ending))
        return [json.loads(everything[key][0]) for key in keys]

    for prepared in records("prepared.json"):
        artifact = "s/{key8}/{digest}/".format(**prepared["site"])
        assert everything.keys() >= {artifact + "index.html", artifact + "a/b.txt"}
    receipts = {receipt["revision"] for receipt in records("receipt.json")}
    for head in records("", "sites/"):
        assert receipts >= set(range(1, head["revision"]))
        assert not finished or max(receipts) <= head["revision"]


async def test_every_area_is_copied_once(site, store, target, monkeypatch):
    monkeypatch.setitem(AREAS, "later", Area(Writes.ONCE))
    monkeypatch.setitem(AREAS, "editable", Area(Writes.CONDITIONAL))
    for area in ("later", "editable", "s", "content", "dev", "q", "up", "trust", "members"):
        await put(store, f"{area}/x", bytes(300_000), None, "image/png", {"area": area})
    report = await copy_store(store, target)
    assert await contents(target) == await contents(store)
    assert (report.copied, report.held_back) == (len(await contents(store)), {})

    store.calls.clear()
    again = await copy_store(store, target)
    assert (again.copied, again.present, store.reads("s/")) == (0, report.copied, [])


async def test_a_copy_that_dies_at_any_write_is_sound_and_resumes(site, store, target):
    async def die_after(writes):
        calls = itertools.count()
        target.before = lambda call, _: (
            fail() if call == "write" and next(calls) >= writes else nothing()
        )
        with suppress(BackendError):
            await copy_store(store, target)
        target.before = nothing

    wanted = await contents(store)
    for writes in range(len(wanted)):
        await die_after(writes)
        assert await get(target, site.address.head_key) is None
        await assert_sound(target, finished=False)
        await copy_store(store, target)
        assert await contents(target) == wanted
        await empty(target)


@pytest.mark.parametrize(
    "before", [("entries", "s/"), ("entries", "ops/"), ("entries", "cap/"), ("read", "")]
)
async def test_publishing_during_a_copy_leaves_it_sound(site, store, real_store, target, before):
    source, due = WatchedStore(real_store), [True]

    async def publish_twice(call, key):
        if call == before[0] and key.startswith(before[1]) and due and due.pop():
            await revise(site)
            await revise(site)

    source.before = publish_twice
    assert (await copy_store(source, target)).held_back == {}
    await assert_sound(target, finished=True)
    assert not due
    await copy_store(store, target)
    assert await contents(target) == await contents(store)


@pytest.mark.parametrize("ours", [0, 1, 2])
async def test_a_target_that_moved_on_is_left_as_it_is(site, twin, store, target, ours):
    await copy_store(store, target)
    await put(store, "dev/note", b"new")
    for each in [site] * ours + [twin]:
        await revise(each, b"twin" if each is twin else b"")
    before = await contents(target)
    with pytest.raises(CommandError, match="a history of its own, so nothing was copied"):
        await copy_store(store, target, prune=True)
    assert await contents(target) == before


async def test_a_head_that_moves_during_the_copy_is_not_replaced(site, twin, store, target):
    await copy_store(store, target)
    await revise(site)

    async def race(call, key):
        if (call, key) == ("write", site.address.head_key):
            target.before = nothing
            await revise(twin, b"twin")

    target.before = race
    with pytest.raises(BackendError, match="run it again"):
        await copy_store(store, target)
    assert (await twin.state()).live.bytes == 2 * len(b"2twin")


async def test_a_head_whose_files_are_missing_is_not_copied(site, store, target):
    live = (await site.state()).live
    await store.delete(f"s/{live.key8}/{live.digest}/index.html")
    report = await copy_store(store, target)
    assert "has 1 files" in report.held_back[site.address.head_key]
    assert await get(target, site.address.head_key) is None


@pytest.mark.parametrize("how", ["on disk", "rewritten"])
@pytest.mark.parametrize("original", [b"0", b"1"], ids=["old version", "live version"])
async def test_damage_stays_behind_until_it_is_repaired(
    gateway, site, store, target, tmp_path, original, how
):
    healthy = new_site(gateway.storage)
    await publish_flat(healthy, {"index.html": b"other", "a/b.txt": b"other"})
    wanted = await contents(store)
    key = next(key for key, (body, _) in wanted.items() if body == original)
    if how == "on disk":
        damage_bodies(tmp_path / "store", original, b"X")
    else:
        await put(store, key, b"X")
    for _ in range(2):
        report = await copy_store(store, target)
        assert [key.removesuffix("a/b.txt") in why for why in report.held_back.values()] == [True]
        assert (await contents(target)).items() <= wanted.items()
        assert (await get(target, site.address.head_key) is None) == (original == b"1")
        assert await get(target, healthy.address.head_key)
        if original == b"1":  # An old version that stays behind is as damaged as in the source.
            await assert_sound(target, finished=False)
    await put(store, key, original, None, *wanted[key][1])
    assert (await copy_store(store, target)).held_back == {}
    assert await contents(target) == wanted


async def test_a_legacy_pointer_to_a_damaged_artifact_is_not_copied(store, target):
    digest = artifact_of({"index.html": b"home"}).digest
    await put(store, f"s/abcd1234/{digest}/index.html", b"Xome")
    await put(store, "m/abcd1234/a", json.dumps({"digest": digest}).encode())
    assert (await copy_store(store, target)).held_back.keys() == {"sites/abcd1234/a.json"}
    assert await contents(target) == {}


@pytest.mark.parametrize("key", ["content/a", "draft/a"])
async def test_a_damaged_record_is_named_and_the_rest_is_copied(site, store, tmp_path, key):
    wanted = await contents(store)
    for damage in (b"X" * 300_000, b"", None):
        await put(store, key, bytes(300_000))
        if damage is None:
            query(tmp_path / "store", "UPDATE objects SET metadata = '{' WHERE key = ?", key)
        else:
            damage_bodies(tmp_path / "store", bytes(300_000), damage)
        target = MemoryStore(tmp_path)
        assert (await copy_store(store, target)).held_back.keys() == {key}
        assert await contents(target) == wanted


async def test_an_invalid_head_is_named_and_not_copied(site, store, target):
    await put(store, site.address.head_key, b"{")
    report = await copy_store(store, target)
    assert "is invalid" in report.held_back[site.address.head_key]
    assert await get(target, site.address.head_key) is None


async def test_a_token_that_the_target_deleted_stays_so(gateway, store, target):
    old = await Publisher.new(gateway)
    await copy_store(store, target)
    await target.delete(f"tok/{old.owner}")
    with pytest.raises(CommandError, match="it has deleted the token"):
        await copy_store(store, target)


async def test_deleted_tokens_and_pointers_follow_and_other_deletions_on_request(
    gateway, store, target
):
    token = f"tok/{(await Publisher.new(gateway)).owner}"
    for key in ("tok/legacy", "m/abcd1234/a", "up/used", "dev/note"):
        await put(store, key, b"1")
    await copy_store(store, target)
    for key in (token, "tok/legacy", "m/abcd1234/a", "up/used"):
        await store.delete(key)
    await put(store, "dev/note", b"2")
    assert (await copy_store(store, target)).surplus == 1
    assert (await contents(target)).keys() - (await contents(store)).keys() == {"up/used"}
    assert (await copy_store(store, target, prune=True)).removed == 1
    assert await contents(target) == await contents(store)


@pytest.mark.parametrize("own", ["ns/aaaaaaaa", "m/bbbbbbbb/a", "revoked/" + "a" * 64])
async def test_a_target_with_a_namespace_or_a_revocation_of_its_own(site, store, target, own):
    await put(target, own, b"1")
    with pytest.raises(CommandError, match=f"only it has {own}"):
        await copy_store(store, target)


async def test_a_copy_keeps_versions_drafts_and_members(gateway, store, target, tmp_path, clock):
    api = await Publisher.new(gateway)
    await api.publish({"index.html": page("old")}, **DECORATIONS)
    old = (await api.visit()).content
    await api.publish({"index.html": page("new")}, 1)
    await api.save_draft(document("Unfinished"))
    member = await api.member("sites:read", "publish:write")
    await copy_store(store, target)
    assert [finding.verdict for finding in await check_sites(target)] == [Verdict.WHOLE]
    async with running_gateway(tmp_path / "other", target, clock) as other:
        member.http = other.http
        copied = json.dumps(await member.versions()).replace(f":{other.port}/", f":{gateway.port}/")
        assert json.loads(copied) == await api.versions()
        assert (await member.draft()).json() == (await api.draft()).json()
        restored = (await member.restore(1, 2)).json()["version"]
        assert (await member.visit()).content == old
        assert (await member.patch(patch_request(restored))).is_success
