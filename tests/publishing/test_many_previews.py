"""A busy repository's previews: their limit, and the return of their space."""

import asyncio

import pytest

from gateway.app import open_gateway
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.publish import end_preview
from tests.support.gateways import settings_for
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import gc
from tests.support.retention import files_of, losses, preview
from tests.support.sites import new_site, publish
from tests.support.stores import fail

pytestmark = pytest.mark.anyio


async def test_300_previews_are_made_and_ended_and_gc_returns_their_space(tmp_path):
    store = MemoryStore(tmp_path)

    def stored():
        return {key for key in store.objects if key.startswith(("pack/", "index/", "plan/"))}

    async with open_gateway(settings_for(tmp_path / "data"), store) as gateway:
        site = new_site(gateway.storage)
        await publish(site, files_of("shared"))
        await gc(store)
        before = stored()
        for number in range(300):
            if number == 200:
                with pytest.raises(PublishError) as refused:
                    await preview(site, "one-more", files_of("more"))
                assert refused.value.problem is Problem.PREVIEW_LIMIT
                await preview(site, "pr-0", files_of("an update"))
            if number >= 200:
                await site.do(end_preview, f"pr-{number - 200}")
            await preview(site, f"pr-{number}", files_of("shared", str(number)))
        await gc(store)
        assert sum(key.startswith("index/") for key in stored()) == 201
        assert losses({key: store.body(key) for key in store.objects}) == []
        for name in (await site.ledger()).previews:
            await site.do(end_preview, name)
        await gc(store)
        assert stored() == before


async def test_twin_previews_pass_a_store_that_takes_one_write_a_second_to_a_key(api, store):
    written = set()

    async def as_r2(method, key):
        if method == "write" and key.startswith("plan/"):
            if key in written:
                await fail()
            written.add(key)

    store.before = as_r2
    replies = await asyncio.gather(*(api.preview(f"pr-{n}", {"a": b"same"}) for n in range(10)))
    assert [reply.status_code for reply in replies] == [200] * 10
