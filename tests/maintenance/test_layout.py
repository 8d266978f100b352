import json

import pytest

from gateway.app import open_gateway
from gateway.errors import BackendError, CommandError, PublishError
from gateway.maintenance.check import Verdict
from gateway.publishing.actions.settings import protect
from gateway.site import artifact
from gateway.site.records import new_operation
from gateway.storage import open_store
from tests.support.api import fail_head_writes, manifest_of, operation, refusal
from tests.support.gateways import settings_for
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import (
    check_sites,
    copy_store,
    keys_under,
    layout_of_bucket,
    read_layout,
    set_layout,
    settle_layout,
)
from tests.support.minio import use_minio
from tests.support.retention import files_of, flat_digest, objects_in
from tests.support.sites import artifact_of, new_site, publish, publish_flat
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


@pytest.fixture
def target(tmp_path):
    return MemoryStore(tmp_path)


async def is_flat(store, site, files):
    digest = artifact_of(files).digest
    return flat_digest(await objects_in(store), site.address.key8, digest) == digest


@pytest.mark.parametrize(
    ("write", "wanted"), [(None, "packed"), (publish_flat, "worker"), (publish, "packed")]
)
async def test_the_first_start_decides_once(site, store, write, wanted):
    if write:
        await write(site, files_of("a"))
    assert await settle_layout(store) == wanted
    await publish_flat(site, files_of("b"))
    assert (await settle_layout(store), await read_layout(store)) == (None, wanted)


async def test_a_start_on_a_workers_bucket_says_how_to_switch(tmp_path, monkeypatch, caplog):
    url = use_minio(monkeypatch)
    async with open_store(url, tmp_path) as store:
        await put(store, "sites/abcd1234/docs.json", b"{}")
        async with open_gateway(settings_for(tmp_path / "data", store=url)):
            assert await read_layout(store) == "worker"
    assert "sitegate layout packed" in caplog.text


async def test_switching_writes_what_is_live_or_could_go_live(site, store):
    old, live, pending = files_of("a"), files_of("b") | {"a b/é.css": b""}, files_of("c")
    for files in (old, live):
        await publish(site, files)
    store.before, operation = fail_head_writes, new_operation(2)
    with pytest.raises(PublishError):
        await publish(site, pending, operation)
    store.before = nothing

    assert await set_layout(store, "worker") == []
    assert [await is_flat(store, site, each) for each in (old, live, pending)] == [
        False,
        True,
        True,
    ]
    (key,) = (key for key in await keys_under(store, "s/") if key.endswith(".css"))
    assert (await store.stat(key)).attributes.content_type.startswith("text/css")
    await store.delete(key)
    assert [finding.verdict for finding in await check_sites(store)] == [Verdict.DAMAGED]
    await publish(site, pending, operation)
    assert [finding.verdict for finding in await check_sites(store)] == [Verdict.WHOLE]


async def test_a_site_that_cannot_be_flat_is_named_and_spares_the_others(
    gateway, site, store, monkeypatch
):
    monkeypatch.setattr(artifact, "MAX_OBJECT_BYTES", 1000)
    other = new_site(gateway.storage, "small", site.namespace.owner)
    await publish(site, files_of("a"))
    await publish(other, {"a": b"a"})
    (problem,) = await set_layout(store, "worker")
    assert problem.startswith(
        f"{site.address.key8}/docs: The store has the worker layout, but 'a.txt'"
    )
    assert await is_flat(store, other, {"a": b"a"})


async def test_the_worker_layout_takes_3500_files_and_no_more(api, store):
    files = {f"{number}.html": b"" for number in range(3501)}
    assert (await api.publish(files)).is_success
    (problem,) = await set_layout(store, "worker")
    (finding,) = await check_sites(store)
    assert ("3,501" in problem, "3,501" in finding.reason) == (True, True)

    assert (await api.publish({"a.html": b""}, 1)).is_success
    upload = await api.call("POST", "/sites/docs/artifacts", manifest_of(files))
    for reply in (upload, await api.restore(1, 2)):
        assert (refusal(reply), "3,501" in reply.text) == ((422, "SITE_TOO_LARGE"), True)
    assert [finding.verdict for finding in await check_sites(store)] == [Verdict.WHOLE]
    assert len(await keys_under(store, "s/")) == 1
    del files["0.html"]
    assert artifact.excess_for_worker(artifact_of(files).files) is None


async def test_the_worker_layout_refuses_a_vault_whose_head_would_count_too_much(api, store):
    await set_layout(store, "worker")
    note = "\n\n".join(f"![]({number}.png)" for number in range(3501))
    reply = await api.put({"operation": operation(), "files": {"index.md": note}})
    assert (refusal(reply), "skippedAssets" in reply.text) == ((422, "SITE_TOO_LARGE"), True)
    assert (await keys_under(store, "sites/"), await set_layout(store, "worker")) == ([], [])


@pytest.mark.parametrize("write", [publish, publish_flat])
@pytest.mark.parametrize(
    "change",
    [{"title": "😀" * 101}, {"notes": 3501}, {"skippedAssets": 3501}],
    ids=lambda change: next(iter(change)),
)
async def test_a_head_that_a_worker_refuses_is_reported(site, store, target, write, change):
    await write(site, files_of("a"))
    head = json.loads(await get(store, site.address.head_key))
    head["site"] |= change
    for key in (site.address.head_key, *await keys_under(store, "ops/")):
        if not key.endswith("intent.json"):
            await put(store, key, json.dumps(head).encode())
    assert [finding.verdict for finding in await check_sites(store)] == [Verdict.WHOLE]

    (member,), _ = change, await set_layout(target, "worker")
    assert member in (await copy_store(store, target)).held_back[site.address.head_key]
    (problem,) = await set_layout(store, "worker")
    (finding,) = await check_sites(store)
    assert (member in problem, member in finding.reason) == (True, True)


async def test_a_try_that_never_commits_is_no_problem(site, store, monkeypatch):
    monkeypatch.setattr(artifact, "MAX_OBJECT_BYTES", 1000)
    await publish(site, {"a": b"a"})
    store.before = lambda *call: (
        fail() if call[0] == "write" and "prepared" in call[1] else nothing()
    )
    with pytest.raises(BackendError):
        await publish(site, files_of("large"))
    assert await set_layout(store, "worker") == []


@pytest.mark.parametrize("record", [None, "packed"], ids=["no record", "a record"])
async def test_a_workers_bucket_stays_one_and_can_serve_what_is_copied_in(
    site, store, target, monkeypatch, record
):
    await publish_flat(site, files_of("a"))
    for key, body in (await objects_in(store)).items():
        await put(target, key, body)
    if record:
        await set_layout(store, record)
    for name in "bc":
        await publish(site, files_of(name))
        assert (await copy_store(store, target, to_bucket=True)).held_back == {}
        assert await layout_of_bucket(target) == "worker"
        assert await is_flat(target, site, files_of(name))

    monkeypatch.setattr(artifact, "MAX_OBJECT_BYTES", 1000)
    await publish(site, files_of("large"))
    before = await get(target, site.address.head_key)
    report = await copy_store(store, target, to_bucket=True)
    assert "that a Worker serves" in report.held_back[site.address.head_key]
    assert await get(target, site.address.head_key) == before
    # The operation must not be able to commit there either.
    assert not [k for k in await keys_under(target, "ops/") if b'"revision":4' in target.body(k)]


@pytest.mark.parametrize(("write", "wanted"), [(publish_flat, "worker"), (publish, "packed")])
async def test_a_layout_survives_a_backup_and_a_restore(
    site, store, target, tmp_path, write, wanted
):
    restored = MemoryStore(tmp_path)
    await write(site, files_of("a"))
    await copy_store(store, target, from_bucket=True)
    await publish(site, files_of("b"))
    await copy_store(store, target, from_bucket=True)
    await copy_store(target, restored, to_bucket=True)
    assert await layout_of_bucket(restored) == wanted
    assert [finding.verdict for finding in await check_sites(restored)] == [Verdict.WHOLE]


async def test_a_password_and_the_worker_layout_exclude_each_other(site, store, target):
    await publish(site, files_of("a"))
    await set_layout(store, "worker")
    with pytest.raises(PublishError, match="a Worker would serve"):
        await site.do(protect, "open sesame")
    await set_layout(store, "packed")
    await site.do(protect, "open sesame")
    await publish(site, files_of("b"))
    with pytest.raises(CommandError, match="docs has a password"):
        await set_layout(store, "worker")
    await set_layout(target, "worker")
    assert "a password" in (await copy_store(store, target)).held_back[site.address.head_key]
    for each in (store, target):
        assert not await is_flat(each, site, files_of("b"))


async def test_a_private_sites_pointer_is_not_copied_to_a_worker(gateway, site, store, target):
    await publish_flat(site, files_of("a"))
    pointer = site.address.pointer_key
    await gateway.storage.put(
        pointer, b'{"digest": "%s"}' % artifact_of(files_of("a")).digest.encode()
    )
    await site.do(protect, "open sesame")
    await set_layout(target, "worker")
    assert "a password" in (await copy_store(store, target)).held_back[site.address.head_key]
    assert await target.stat(pointer) is None


@pytest.mark.parametrize("first", ["layout/", "ledger/"])
async def test_one_of_them_is_refused_if_they_race(site, store, first):
    await publish(site, files_of("a"))
    changes = {
        "layout/": lambda: set_layout(store, "worker"),
        "ledger/": lambda: site.do(protect, "open sesame"),
    }
    overtaken = changes.pop(first)

    async def overtake(method, key):
        if method == "write" and key.startswith(first) and changes:
            await changes.popitem()[1]()

    store.before = overtake
    with pytest.raises((CommandError, PublishError), match="a Worker would"):
        await overtaken()
    is_private = (await site.ledger()).password is not None
    assert is_private == (first == "layout/") == (await read_layout(store) == "packed")
