"""The fault sweep: one operation, with each of its store calls failed in turn."""

import itertools
from collections.abc import Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from gateway.app import open_gateway
from gateway.errors import PublishError
from tests.support.gateways import Clock, running_gateway, settings_for
from tests.support.sites import new_site
from tests.support.stores import WatchedStore, fail, nothing

# Each says whether a call fails, from how far past the Nth it is and whether it has applied.
FAULTS = {
    "before": lambda past, applied: past == 0 and not applied,
    "reply lost": lambda past, applied: past == 0 and applied,
    "dead": lambda past, applied: past >= 0,
}


@dataclass
class Scenario:
    before: dict  # the files that visitors see, by path
    after: dict
    set_up: Callable  # site -> the last receipt so far, and the change: site -> its receipt


@asynccontextmanager
async def open_sweep(folder, real_store):
    store, clock = WatchedStore(real_store), Clock()
    async with (
        open_gateway(settings_for(folder / "publisher"), store) as publisher,
        running_gateway(folder / "visitors", real_store, clock) as healthy,
    ):

        async def visible(site, scenario):
            clock.now += 60  # past every cache
            paths = scenario.before.keys() | scenario.after.keys()
            replies = {path: await healthy.http.get(site.address.path + path) for path in paths}
            assert {reply.status_code for reply in replies.values()} <= {200, 404}
            return {path: reply.content for path, reply in replies.items() if reply.is_success}

        async def attempt(scenario, fails, nth):
            """Whether the operation made an Nth call."""
            site = new_site(healthy.storage)
            earlier, change = await scenario.set_up(site)
            revision = (await site.state()).revision + 1
            calls = {False: itertools.count(-nth), True: itertools.count(-nth)}

            def hook(applied):
                return lambda *_: fail() if fails(next(calls[applied]), applied) else nothing()

            store.calls.clear()
            store.before, store.after = hook(applied=False), hook(applied=True)
            first = None
            with suppress(PublishError):
                first = await change(new_site(publisher.storage, owner=site.namespace.owner))

            seen, committed = (
                await visible(site, scenario),
                (await site.state()).revision == revision,
            )
            assert seen == (scenario.after if committed else scenario.before), "half a site"
            assert committed or not first, "acknowledged but not committed"
            if earlier:
                resolution = await site.reconcile(earlier.head.operation.id)
                assert resolution.result == earlier.head, "lost receipt"

            retry, again = await change(site), await change(site)
            assert (retry.idempotent, again.idempotent) == (committed, True)
            assert retry.head == again.head == (first or retry).head == (await site.state()).head
            assert retry.head.revision == revision
            assert await visible(site, scenario) == scenario.after
            history = site.history.back_from(retry.head, revision, batch=5)
            assert [head.revision async for head in history] == [*range(revision, 0, -1)]
            return len(store.calls) > nth

        async def sweep(scenario, fault):
            """Returns how many store calls the operation makes."""
            nth = 0
            while await attempt(scenario, FAULTS[fault], nth):
                nth += 1
            return nth

        yield sweep
