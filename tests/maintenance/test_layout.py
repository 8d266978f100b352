import pytest

from gateway.app import open_gateway
from gateway.errors import PublishError
from gateway.maintenance import layout
from gateway.maintenance.check import check_sites
from gateway.maintenance.inventory import keys_under
from gateway.maintenance.layout import read_layout, set_layout, settle_layout
from gateway.maintenance.verify import Verdict
from gateway.site.records import new_operation
from gateway.storage import open_store
from tests.support.api import fail_head_writes
from tests.support.gateways import settings_for
from tests.support.minio import use_minio
from tests.support.retention import files_of, flat_digest, objects_in
from tests.support.sites import artifact_of, new_site, publish, publish_flat
from tests.support.stores import nothing, put

pytestmark = pytest.mark.anyio


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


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
    monkeypatch.setattr(layout, "MAX_OBJECT_BYTES", 1000)
    other = new_site(gateway.storage, "small", site.namespace.owner)
    await publish(site, files_of("a"))
    await publish(other, {"a": b"a"})
    (problem,) = await set_layout(store, "worker")
    assert problem.startswith(f"{site.address.key8}/docs: 'a.txt' is over")
    assert await is_flat(store, other, {"a": b"a"})
