"""Collectors with no grace, interleaved with writers at every store call."""

import random
import time
from contextlib import suppress
from functools import partial

import pytest

from gateway.app import open_gateway
from gateway.errors import PublishError
from gateway.maintenance import gc as collector
from gateway.maintenance import purge
from gateway.maintenance.hooks import StoreCollector
from gateway.maintenance.marks import Mark
from gateway.publishing.actions import publish as actions
from gateway.publishing.actions.publish import end_preview
from gateway.site.ledger import Ledger
from gateway.versions.survey import Survey, _Surveyor
from tests.support.gateways import Clock, settings_for
from tests.support.interleaving import Actor, MemoryStore, in_turn
from tests.support.maintenance import copy_store, gc, purge_now
from tests.support.retention import (
    files_of,
    keep,
    losses,
    preview,
    promote_now,
    publish_as_before_packs,
    roll_back,
)
from tests.support.sites import artifact_of, new_site, publish, publish_flat
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.anyio

FLAT = files_of("flat", "older")
FLAT_DIGEST = artifact_of(FLAT).digest
WRITERS = [
    "publish",
    "publish inline",
    "restore expiring",
    "restore kept",
    "restore flat",
    "outside",
]
WRITERS += ["preview", "promote", "end preview"]
COLLECTORS = ["gc", "other gc", "gc within an epoch", "purge"]
LATER = Clock(time.time() + 86_400)


class World:
    """Versions 1 (flat) and 2 are due to expire, 3 is kept, 4 is live, and there is a preview."""

    def __init__(self, folder, memory, store, storage):
        self.docs = new_site(storage, "docs", "a" * 64)
        self.blog = new_site(storage, "blog", "a" * 64)
        self.backup = MemoryStore(folder)
        self._memory, self._store = memory, store

    async def set_up(self):
        await publish_as_before_packs(self.docs, FLAT, files_of("source"))
        for names in ("abcx", "abcd", "efg"):
            await publish(self.docs, files_of(*names))
        await preview(self.docs, "ready", files_of("e", "ready"))
        await gc(self._store, clock=LATER)
        await keep(self.docs, last=2)
        self._start = dict(self._memory.objects)

    def _work(self):
        docs, store = self.docs, self._store
        return {
            "publish": partial(publish, docs, files_of(*"efgh")),
            "publish inline": partial(publish, docs, files_of(*"efgh"), inline=True),
            "restore expiring": partial(roll_back, docs, 2),
            "restore kept": partial(roll_back, docs, 3),
            "restore flat": partial(roll_back, docs, 1),
            "outside": partial(publish_flat, self.blog, FLAT),
            "preview": partial(preview, docs, "pr", files_of("e", "f", "preview")),
            "promote": partial(promote_now, docs, "ready"),
            "end preview": partial(docs.do, end_preview, "ready"),
            "gc": self._collect,
            "other gc": self._collect,
            "gc within an epoch": partial(gc, store, grace=60, clock=LATER),
            "purge": partial(purge_now, store, docs, 2, 3),
            "purge once replaced": partial(purge_now, store, docs, 3, 4),
            "copy": partial(copy_store, store, self.backup),
        }

    async def _collect(self):
        report = await gc(self._store)
        self._problems += report.problems

    async def play(self, script):
        """Each step names an actor, and how far it runs. Returns every loss and false alarm."""

        async def refusable(work):
            with suppress(PublishError):
                await work()

        self._memory.objects, self.backup.objects = dict(self._start), {}
        self.actors = {name: Actor(partial(refusable, w)) for name, w in self._work().items()}
        lost = self._problems = []
        for name, until in [*script, *((name, None) for name in dict(script))]:
            await self.actors[name].run(until)
            for store in (self._memory, self.backup):
                lost += losses({key: store.body(key) for key in store.objects})
        return lost


@pytest.fixture
async def world(tmp_path):
    store = WatchedStore(memory := MemoryStore(tmp_path))
    store.before = in_turn
    async with open_gateway(settings_for(tmp_path / "data"), store) as gateway:
        world = World(tmp_path, memory, store, gateway.storage)
        await world.set_up()
        yield world


async def at_every_call(world, first, second):
    calls = 0
    while not (calls and world.actors[first].calls <= calls):
        calls += 1
        assert await world.play([(first, calls), (second, None)]) == [], calls
    assert calls > 5


@pytest.mark.parametrize("writer", WRITERS[:-1])
async def test_a_collection_at_every_call_of_a_writer(world, writer):
    await at_every_call(world, writer, "purge" if writer == "restore kept" else "gc")


@pytest.mark.parametrize("writer", ["publish", "outside"])
async def test_a_writer_at_every_call_of_a_collection(world, writer):
    await at_every_call(world, "gc", writer)


async def test_a_preview_is_ended_and_collected_at_every_call_of_its_promotion(world):
    await world.play([("promote", None)])
    for calls in range(1, world.actors["promote"].calls + 1):
        script = [("promote", calls), ("end preview", None), ("gc within an epoch", None)]
        assert await world.play(script) == [], calls


async def test_seeded_interleavings_lose_nothing(world):
    for seed in range(40):
        dice = random.Random(seed)
        names = [*dice.sample(WRITERS, 3), *dice.sample([*COLLECTORS, "copy"], 3)]
        script = [(dice.choice(names), dice.choice([1, 2, 5, 12, 30])) for _ in range(30)]
        assert await world.play(script) == [], seed


async def test_a_backup_is_whole_wherever_its_version_is_replaced_and_purged(world):
    await world.play([("copy", None)])
    for calls in range(0, world.actors["copy"].calls, 3):
        script = [("copy", calls), ("restore flat", None), ("purge once replaced", None)]
        assert await world.play(script) == [], calls


async def yes(*_, **__):
    return True


async def none(*_):
    return []


def forgets_unfinished_versions(is_in_use):
    return lambda self, name, index: index.revision is None and is_in_use(self, name, index)


async def skips_the_scan(run, key8, marked):
    return list(marked)


def swaps_blindly(become):
    async def become_blindly(self, state):
        self.unchanged = None
        return await become(self, state)

    return become_blindly


OVERTAKEN_UPLOAD = [("outside", "write .*prepared"), ("gc", None)]
# Each has where the check is, what takes its place, and an interleaving that then loses a file.
CHECKS = {
    "a writer checks its base": (
        (Ledger, "keeps", lambda _: lambda self, base: True),
        [("restore expiring", "write (index|version)/"), ("gc within an epoch", None)],
    ),
    "a promotion checks its preview": (
        (Ledger, "admits", lambda admits: lambda self, epoch, _: admits(self, epoch, [])),
        [("promote", "write index/"), ("end preview", None), ("gc within an epoch", None)],
    ),
    "a preview checks its epoch": (
        (actions, "check_admitted", lambda _: lambda *_: None),
        [("preview", "write index/"), ("gc", None)],
    ),
    "a writer checks its epoch": (
        (Ledger, "admits", lambda admits: lambda self, _, bases: admits(self, 10**9, bases)),
        [("publish", "write index/"), ("gc", None)],
    ),
    "what could still commit is kept": (
        (_Surveyor, "_is_in_use", forgets_unfinished_versions),
        [("publish", "write .*prepared"), ("gc", None)],
    ),
    "packs since the cut-off are kept": (
        (collector, "is_before_cutoff", lambda _: lambda *_: True),
        [("gc", "entries pack/a+/docs/"), ("publish", None)],
    ),
    "packs since the cut-off are not zeroed": (
        (purge, "is_before_cutoff", lambda _: lambda *_: True),
        [("purge", "entries pack/a+/docs/"), ("publish", None)],
    ),
    "indexes since the cut-off are kept": (
        (_Surveyor, "_is_recent", lambda _: lambda *_: False),
        [("gc", "entries index/a+/docs/"), ("preview", "write ledger/"), ("gc", None)],
    ),
    "a collector reads the ledger again": (
        (Survey, "is_current", lambda _: yes),
        [("gc", "read index/"), ("restore kept", None), ("other gc", None)],
    ),
    "the proxy reads the mark": ((StoreCollector, "admit", lambda _: yes), OVERTAKEN_UPLOAD),
    "the proxy confirms the artifact": ((Mark, "is_whole", lambda _: yes), OVERTAKEN_UPLOAD),
    "the proxy refuses during a deletion": (
        (Mark, "is_leased", lambda _: False),
        [("gc", f"delete s/a+/{FLAT_DIGEST}"), ("outside", None)],
    ),
    "a scan follows the mark": (
        (collector, "_still_unneeded", lambda _: skips_the_scan),
        [("gc", "write mark/"), ("outside", None)],
    ),
    "the scan sees prepared operations": (
        (_Surveyor, "_could_commit", lambda _: lambda *_: []),
        [("outside", "write sites/"), ("gc", None)],
    ),
    "the scan sees unfinished restores": (
        (_Surveyor, "_unfinished", lambda _: none),
        [("restore flat", "write .*prepared"), ("gc", None)],
    ),
    "a mark is swapped": (
        (Mark, "become", swaps_blindly),
        [("gc", f"entries s/a+/{FLAT_DIGEST}/"), ("outside", None)],
    ),
}


@pytest.mark.parametrize("check", CHECKS)
async def test_a_file_is_lost_without_each_check(world, monkeypatch, check):
    (owner, name, replace), script = CHECKS[check]
    assert await world.play(script) == []
    monkeypatch.setattr(owner, name, replace(getattr(owner, name)))
    assert await world.play(script) != []
