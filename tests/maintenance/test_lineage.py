"""A copy that succeeds leaves the target as the source was. Any other changes nothing."""

import json
import random
import secrets
from contextlib import AsyncExitStack, suppress

import pytest

from gateway.errors import CommandError, PublishError
from gateway.maintenance.check import Verdict
from gateway.publishing.actions import settings
from gateway.publishing.actions.domains import add_domain, read_domains, remove_domain
from gateway.publishing.actions.publish import end_preview
from tests.support.api import Publisher, site_of, tokens_of
from tests.support.gateways import running_gateway
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import copy_store, gc, keys_under, verdicts
from tests.support.retention import files_of, keep, losses, objects_in, preview, roll_back
from tests.support.sites import delete, publish, publish_flat
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio


class Place:
    """A store, with a gateway in front and the same owner's token."""

    def __init__(self, store, gateway, token):
        self.store, self.gateway, self.api = store, gateway, Publisher(gateway.http, token)
        self.site, self.tokens = site_of(gateway, self.api), tokens_of(gateway.storage)

    async def change(self, name):
        site, word = self.site, secrets.token_hex(8)
        records, revision = site.records, (await site.state()).revision
        changes = {
            "publish": lambda: publish(site, files_of("a", word)),
            "publish flat": lambda: publish_flat(site, files_of(word)),
            "roll back": lambda: roll_back(site, revision - 1),
            "delete": lambda: delete(site),
            "preview": lambda: preview(site, "next", files_of(word)),
            "end preview": lambda: site.do(end_preview, "next"),
            "protect": lambda: site.do(settings.protect, word),
            "unprotect": lambda: site.do(settings.unprotect),
            "retention": lambda: keep(site, last=1 + revision % 3),
            "purge": lambda: site.do(settings.purge, [str(revision - 1)], None, False),
            "gc": lambda: gc(self.store),
            "add domain": lambda: add_domain(records, "www.example.com", str(site.address)),
            "remove domain": lambda: remove_domain(records, "www.example.com"),
            "add member": lambda: self.api.member("sites:read"),
            "revoke": self._revoke_a_member,
        }
        with suppress(PublishError):  # It may not apply to the site as it is.
            await changes[name]()

    async def _revoke_a_member(self):
        for member in (await self.api.call("GET", "/members")).json()["members"][:1]:
            await self.api.call("DELETE", f"/members/{member['id']}")

    async def seen_by_users(self):
        head, _, ledger = await self.site.state()
        settled = (ledger.password, ledger.retention, ledger.expired_revisions(), ledger.previews)
        tokens = [(each.digest, each.revoked) for each in await self.tokens.listing()]
        return head, settled, tokens, await read_domains(self.site.records)


CHANGES = [
    *("publish", "publish flat", "roll back", "delete", "preview", "protect", "retention"),
    *("purge", "add domain", "add member", "revoke"),
]
MAY_CHANGE_NOTHING = ["gc", "end preview", "unprotect", "remove domain"]


@pytest.fixture
async def places(tmp_path, clock, scrypts):
    """A store with a site, and its backup."""
    stores = [MemoryStore(tmp_path), MemoryStore(tmp_path)]
    async with AsyncExitStack() as stack:
        gateways = [
            await stack.enter_async_context(running_gateway(tmp_path / str(number), store, clock))
            for number, store in enumerate(stores)
        ]
        token = (await Publisher.new(gateways[0])).token
        first, second = (Place(*each, token) for each in zip(stores, gateways, strict=True))
        for change in ("publish", "publish", "add member"):
            await first.change(change)
        await copy_store(*stores)
        yield first, second


async def assert_refused(source, target):
    before = await objects_in(target.store)
    with pytest.raises(CommandError, match="history of its own"):
        await copy_store(source.store, target.store, prune=True)
    assert await objects_in(target.store) == before


async def assert_copied(source, target):
    assert (await copy_store(source.store, target.store, prune=True)).held_back == {}
    assert await target.seen_by_users() == await source.seen_by_users()
    assert losses(await objects_in(target.store)) == []
    assert set(await verdicts(target.store)) <= {Verdict.WHOLE, Verdict.DELETED}


@pytest.mark.parametrize("change", CHANGES)
async def test_no_record_moves_backwards(places, change):
    data, backup = places
    await data.change(change)
    await assert_refused(backup, data)
    await assert_copied(data, backup)
    await assert_copied(backup, data)


async def test_a_backup_that_was_served_and_changed_is_no_backup(places):
    data, backup = places
    await data.change("protect")
    await copy_store(data.store, backup.store)
    await publish(site_of(backup.gateway, backup.api, "drill"), files_of("a"))
    await data.change("protect")
    await assert_refused(data, backup)


@pytest.mark.parametrize("seed", range(6))
async def test_seeded_copies_in_both_directions(places, seed):
    dice, (ahead, behind) = random.Random(seed), places
    for _ in range(10):
        for change in dice.choices(CHANGES + MAY_CHANGE_NOTHING, k=dice.randint(1, 4)):
            await ahead.change(change)
        if await ahead.seen_by_users() != await behind.seen_by_users():
            await assert_refused(behind, ahead)
        await assert_copied(ahead, behind)
        ahead, behind = dice.sample([ahead, behind], 2)


async def test_a_backup_may_be_collected_before_its_source_is(places):
    data, backup = places
    await keep(data.site, last=1)
    await copy_store(data.store, backup.store)
    assert (await gc(backup.store)).expired_versions == 1
    await roll_back(data.site, 1)
    assert (await copy_store(data.store, backup.store)).held_back == {}
    assert (await backup.site.ledger()).has_expired(1)
    assert await verdicts(backup.store) == [Verdict.WHOLE]
    await keep(data.site, last=9)
    await assert_refused(data, backup)


async def without_events(place, change):
    """Makes a change as format 2 did, which recorded no event."""
    await place.change(change)
    for key in [
        *await keys_under(place.store, "ledger/"),
        *await keys_under(place.store, "domains/"),
    ]:
        if (record := json.loads(await get(place.store, key))).pop("event", None):
            await put(place.store, key, json.dumps(record).encode())


@pytest.mark.parametrize("change", ["protect", "unprotect", "retention", "remove domain"])
async def test_a_backup_from_before_events_is_caught_up_and_never_copied_back(places, change):
    data, backup = places
    for each in ("protect", "add domain"):
        await without_events(data, each)
    await copy_store(data.store, backup.store)
    await without_events(data, change)
    await gc(backup.store)
    await assert_refused(backup, data)
    await gc(data.store)
    await assert_copied(data, backup)


async def test_a_restored_store_keeps_a_password_from_before_events(places):
    first, restored = places
    await without_events(first, "retention")
    await copy_store(first.store, restored.store)
    await without_events(restored, "protect")
    await gc(first.store)
    await assert_refused(first, restored)
