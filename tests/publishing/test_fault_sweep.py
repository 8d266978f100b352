"""Fail each storage request of an operation in turn, and check the promises after each."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest

from gateway.concurrency import Semaphores
from gateway.errors import BackendError, PublishError
from gateway.publishing import operations
from gateway.publishing.actions.content import (
    Patch,
    Replacement,
    commit_patch,
    set_decorations,
)
from gateway.publishing.actions.domains import add_domain, read_domains
from gateway.publishing.actions.settings import protect
from gateway.publishing.activity import read_activity
from gateway.publishing.operations import Request
from gateway.site.records import new_operation
from signer import StorageClient
from tests.support.content import COUNTER, replacing
from tests.support.retention import keep, preview, promote_now, roll_back
from tests.support.sites import delete, new_site, publish, publish_flat, write_flat
from tests.support.stores import nothing

pytestmark = pytest.mark.anyio

OLD = {"index.html": b"old", "same.css": b"same", "gone.js": b"gone"}
NEW = {"index.html": b"new", "same.css": b"same", "added.js": b"added"}
PLAIN = {"index.html": b"<!doctype html><head><title>A</title></head><p>a", "same.css": b"same"}

FAULTS = {
    "before": {"modes": ["before"]},
    "reply lost": {"modes": ["lost_reply"]},
    "dead": {"modes": ["before"], "times": 10**6},
}


@dataclass
class Scenario:
    before: dict  # These are the files that visitors see, by path.
    after: dict
    set_up: Callable  # It returns a site's last receipt, and a function that changes the site.


def scenario(before, after, change):
    async def set_up(site):
        earlier = await publish(site, before) if before else None
        operation = new_operation(1 if before else 0)
        return earlier, lambda site: change(site, operation)

    return Scenario(before, after, set_up)


async def publish_new(site, operation):
    return await publish(site, NEW, operation)


async def publish_inline(site, operation):
    return await publish(site, NEW, operation, inline=True)


async def set_up_restore(site):
    await publish(site, OLD)
    earlier, operation = await publish(site, NEW), new_operation(2)
    return earlier, lambda site: roll_back(site, 1, operation)


async def set_up_promotion(site):
    earlier, operation = await publish(site, OLD), new_operation(1)
    await preview(site, "next", NEW)
    return earlier, lambda site: promote_now(site, "next", operation)


async def set_up_patch(site):
    await publish(site, PLAIN)
    content = {"codeSnippets": [COUNTER]}
    earlier = await site.do(set_decorations, Request(new_operation(1), {}), content, None)
    replacement = Replacement(*replacing(COUNTER, code="fixed()").values())
    patch, running = Patch("2", {"codeSnippets": [replacement]}, None), Semaphores()
    return earlier, lambda site: site.do(commit_patch, patch, "key", {}, running)


def with_script(code):
    page = PLAIN["index.html"].replace(b"</head>", b"<script>%s</script></head>" % code.encode())
    return PLAIN | {"index.html": page}


SCENARIOS = {
    "publish": scenario({}, NEW, publish_new),
    "update": scenario(OLD, NEW, publish_new),
    "small update": scenario(OLD, NEW, publish_inline),
    "delete": scenario(OLD, {}, delete),
    "restore": Scenario(NEW, OLD, set_up_restore),
    "promote": Scenario(OLD, NEW, set_up_promotion),
    "patch": Scenario(with_script(COUNTER["code"]), with_script("fixed()"), set_up_patch),
}


@pytest.fixture
def direct(sitegate):
    """A client that reaches the emulator's proxy without a socket, to set up and to inspect."""

    def send(request):
        transport = sitegate._app.gateway.storage._transport
        sending = sitegate._portal.start_task_soon(transport.handle_async_request, request)
        return asyncio.wrap_future(sending)

    return StorageClient(sitegate.url, sitegate.signer, transport=httpx.MockTransport(send))


@pytest.fixture
async def sweep(sitegate, direct):
    """Returns how many storage requests the operation makes."""

    async def sweep(scenario, fault):
        run = SimpleNamespace()

        async def set_up():
            run.site = new_site(direct)
            run.earlier, run.change = await scenario.set_up(run.site)
            run.revision = (await run.site.state()).revision + 1

        def change():
            return run.change(new_site(storage, owner=run.site.namespace.owner))

        async def check(outcome):
            if isinstance(outcome, Exception) and not isinstance(
                outcome, PublishError | BackendError
            ):
                raise outcome
            first = None if isinstance(outcome, PublishError | BackendError) else outcome
            await check_promises(http, scenario, run, first, change)

        return await sitegate.sweep_async(change, check, set_up=set_up, **FAULTS[fault])

    async with (
        StorageClient(sitegate.url, sitegate.signer) as storage,
        httpx.AsyncClient(base_url=sitegate.url, verify=False) as http,
    ):
        yield sweep


async def check_promises(http, scenario, run, first, change):
    site, revision = run.site, run.revision

    async def visible():
        paths = scenario.before.keys() | scenario.after.keys()
        replies = {path: await http.get(site.address.path + path) for path in paths}
        assert {reply.status_code for reply in replies.values()} <= {200, 404}
        return {path: reply.content for path, reply in replies.items() if reply.is_success}

    committed = (await site.state()).revision == revision
    assert await visible() == (scenario.after if committed else scenario.before), "half a site"
    assert committed or not first, "acknowledged but not committed"
    if run.earlier:
        earlier = run.earlier.head
        assert await site.result_of(earlier.operation.id) == earlier, "lost receipt"

    retry, again = await change(), await change()
    assert (retry.idempotent, again.idempotent) == (committed, True)
    assert retry.head == again.head == (first or retry).head == (await site.state()).head
    assert retry.head.revision == revision
    assert await visible() == scenario.after
    revisions = [each.revision for each in await events_of(site) if each.revision]
    assert revisions == [*range(revision, 0, -1)]


async def events_of(site):
    return (await read_activity(site.records, [site.address], [], {}, 50))[0]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", SCENARIOS)
async def test_visitors_see_a_whole_site_and_the_retry_commits_once(sweep, name, fault):
    assert await sweep(SCENARIOS[name], fault) >= 10


SETTINGS = {
    "protect": lambda site: site.do(protect, "open sesame"),
    "retention": lambda site: keep(site, last=2),
    "preview": lambda site: preview(site, "next", NEW),
    "domain": lambda site: add_domain(site.records, f"{site.address.key8}.test", str(site.address)),
}


@pytest.mark.parametrize("fault", ["before", "reply lost"])
@pytest.mark.parametrize("action", SETTINGS)
async def test_a_setting_has_one_event_if_it_applied_and_else_none(
    sitegate, direct, scrypts, action, fault
):
    run = SimpleNamespace()

    async def set_up():
        run.site = new_site(direct)
        await keep(run.site, last=1)
        await publish(run.site, OLD, inline=True)
        run.before = await settings()

    async def settings():
        ledger = await run.site.ledger()
        return ledger.model_dump(exclude={"event"}), await read_domains(run.site.records)

    async def new_events():
        *new, first, second = [each.action for each in await events_of(run.site)]
        assert {first, second} == {"publish", "retention"}
        return new

    def change():
        return SETTINGS[action](new_site(storage, owner=run.site.namespace.owner))

    async def check(outcome):
        has_applied = await settings() != run.before
        assert has_applied or isinstance(outcome, PublishError | BackendError)
        assert await new_events() == [action] * has_applied
        await change()
        assert await new_events() == [action]

    async with StorageClient(sitegate.url, sitegate.signer) as storage:
        assert await sitegate.sweep_async(change, check, set_up=set_up, **FAULTS[fault]) >= 3


async def test_the_sweep_notices_a_head_written_before_its_artifact(sweep):
    async def head_first(site, operation):
        receipt = await publish_flat(site, NEW, operation, write=nothing)
        await write_flat(site, NEW)
        return receipt

    with pytest.raises(AssertionError, match="half a site"):
        await sweep(scenario(OLD, NEW, head_first), "dead")


async def test_the_sweep_notices_a_head_replaced_before_its_receipt_is_kept(sweep):
    async def receipt_last(site, operation):
        before = await site.request()
        with mock.patch.object(operations, "keep_receipt", nothing):
            receipt = await publish(site, NEW, operation)
        await operations.keep_receipt(before, before.seen.head)
        return receipt

    with pytest.raises(AssertionError, match="lost receipt"):
        await sweep(scenario(OLD, NEW, receipt_last), "dead")
