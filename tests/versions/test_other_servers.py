"""A site's history, when another API server has written part of it."""

import pytest

from gateway.site.keys import HISTORY, LEDGER
from gateway.site.records import SiteRecord, timestamp
from tests.support.api import refusal, site_of
from tests.support.retention import files_of
from tests.support.sites import delete, publish_flat, visit, write_flat
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio


async def as_another_server(gateway, store, site, *changes):
    """Makes each change, and takes back all that only Sitegate would have written."""
    key = LEDGER(*site.address)
    ledger = await get(store, key)
    for change in changes:
        await change()
        await (put(store, key, ledger) if ledger else store.delete(key))
    for each in await store.keys(HISTORY.prefix(), 100):
        await store.delete(each)
    await gateway.storage.get(site.address.head_key)  # This makes the gateway look again.


@pytest.mark.parametrize("later_publications", [0, 2])
async def test_its_deletion_ends_previews_and_links_for_good(
    gateway, store, api, clock, later_publications
):
    site = site_of(gateway, api)
    await api.publish(files_of("a"))
    preview = (await api.preview("next", files_of("a", "b"))).json()["preview"]
    links = (await api.version(1))["urls"]
    urls = [preview["url"], preview["ownUrl"], links["previewUrl"], links["ownPreviewUrl"]]

    async def statuses():
        clock.now += 61
        asked = (url.replace("/?", "/a.txt?") if "?" in url else f"{url}a.txt" for url in urls)
        return {(await visit(gateway, url)).status_code for url in asked}

    assert await statuses() == {200}
    changes = (lambda: delete(site), lambda: publish_flat(site, files_of("c")))
    await as_another_server(gateway, store, site, *changes)
    for number in range(later_publications):
        await api.publish(files_of("d"), 3 + number)
    assert await statuses() == {404}
    assert await api.previews() == {}
    assert refusal(await api.promote("next", 3 + later_publications)) == (404, "NOT_FOUND")


@pytest.mark.parametrize("by_sitegate", [True, False])
async def test_a_v1_head_is_restored_if_any_record_of_it_survives(gateway, store, api, by_sitegate):
    site = site_of(gateway, api)
    digest, moment = (await write_flat(site, files_of("a"))).digest, timestamp(0)
    facts = {"digest": digest, "source_digest": f"sha256:{digest}", "files": 1, "bytes": 2000}
    times = {"created_at": moment, "updated_at": moment}
    head = SiteRecord(v=1, revision=7, notes=0, **site.address._asdict(), **facts, **times)
    await put(store, site.address.head_key, head.encode())
    if by_sitegate:
        await api.publish(files_of("b"), 7)
        assert (await api.restore(7, 8)).is_success
        assert (await api.visit("a.txt")).content == files_of("a")["a.txt"]
    else:
        await as_another_server(gateway, store, site, lambda: publish_flat(site, files_of("b")))
        reply = await api.restore(7, 8)
        assert refusal(reply) == (404, "NOT_FOUND")
        assert "another API server replaced it" in reply.json()["error"]["message"]
