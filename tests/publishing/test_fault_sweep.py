"""Fail each storage request of an operation in turn, and check the promises after each."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import httpx
import pytest

from gateway.errors import PublishError
from gateway.publishing.actions.content import set_decorations
from gateway.publishing.actions.patch import Patch, Replacement, RunningPatches, commit_patch
from gateway.publishing.actions.preview import promote
from gateway.publishing.actions.restore import restore
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.history import History
from gateway.publishing.commit.operations import Site, StoredArtifact
from gateway.publishing.files.flat import store_artifact
from gateway.site.records import new_operation
from signer import StorageClient
from tests.support.content import COUNTER, replacing
from tests.support.retention import preview
from tests.support.sites import artifact_of, delete, new_site, publish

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


async def set_up_restore(site):
    await publish(site, OLD)
    earlier, operation = await publish(site, NEW), new_operation(2)

    async def change(site):
        builder = Builder(site)
        version = await builder.versions.find(await site.state(), "1")
        return await restore(builder, version, operation, {}, None)

    return earlier, change


async def set_up_promotion(site):
    earlier, operation = await publish(site, OLD), new_operation(1)
    await preview(site, "next", NEW)
    return earlier, lambda site: promote(Builder(site), "next", operation, {})


async def set_up_patch(site):
    await publish(site, PLAIN)
    content = {"codeSnippets": [COUNTER]}
    earlier = await set_decorations(Builder(site), new_operation(1), {}, content, None)
    replacement = Replacement(*replacing(COUNTER, code="fixed()").values())
    patch, running = Patch("2", {"codeSnippets": [replacement]}, None), RunningPatches()
    return earlier, lambda site: commit_patch(Builder(site), patch, "key", {}, running)


def with_script(code):
    page = PLAIN["index.html"].replace(b"</head>", b"<script>%s</script></head>" % code.encode())
    return PLAIN | {"index.html": page}


SCENARIOS = {
    "publish": scenario({}, NEW, publish_new),
    "update": scenario(OLD, NEW, publish_new),
    "delete": scenario(OLD, {}, delete),
    "restore": Scenario(NEW, OLD, set_up_restore),
    "promote": Scenario(OLD, NEW, set_up_promotion),
    "patch": Scenario(with_script(COUNTER["code"]), with_script("fixed()"), set_up_patch),
}


@pytest.fixture
async def sweep(sitegate):
    """Returns how many storage requests the operation makes."""

    async def sweep(scenario, fault):
        run = SimpleNamespace()

        async def set_up():
            run.site = new_site(storage)
            run.earlier, run.change = await scenario.set_up(run.site)
            run.revision = (await run.site.state()).revision + 1

        def change():
            return run.change(new_site(storage, owner=run.site.namespace.owner))

        async def check(outcome):
            if isinstance(outcome, Exception) and not isinstance(outcome, PublishError):
                raise outcome
            first = None if isinstance(outcome, PublishError) else outcome
            await check_promises(http, scenario, run, first)

        return await sitegate.sweep_async(change, check, set_up=set_up, **FAULTS[fault])

    async with (
        StorageClient(sitegate.url, sitegate.signer) as storage,
        httpx.AsyncClient(base_url=sitegate.url, verify=False) as http,
    ):
        yield sweep


async def check_promises(http, scenario, run, first):
    site, change, revision = run.site, run.change, run.revision

    async def visible():
        paths = scenario.before.keys() | scenario.after.keys()
        replies = {path: await http.get(site.address.path + path) for path in paths}
        assert {reply.status_code for reply in replies.values()} <= {200, 404}
        return {path: reply.content for path, reply in replies.items() if reply.is_success}

    committed = (await site.state()).revision == revision
    assert await visible() == (scenario.after if committed else scenario.before), "half a site"
    assert committed or not first, "acknowledged but not committed"
    if run.earlier:
        resolution = await site.reconcile(run.earlier.head.operation.id)
        assert resolution.result == run.earlier.head, "lost receipt"

    retry, again = await change(site), await change(site)
    assert (retry.idempotent, again.idempotent) == (committed, True)
    assert retry.head == again.head == (first or retry).head == (await site.state()).head
    assert retry.head.revision == revision
    assert await visible() == scenario.after
    history = site.history.back_from(retry.head, revision, batch=5)
    assert [head.revision async for head in history] == [*range(revision, 0, -1)]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", SCENARIOS)
async def test_visitors_see_a_whole_site_and_the_retry_commits_once(sweep, name, fault):
    assert await sweep(SCENARIOS[name], fault) >= 10


async def test_the_sweep_notices_a_head_written_before_its_artifact(sweep):
    async def head_first(site, operation):
        artifact = artifact_of(NEW)

        attempt = await site.begin("publish", operation, {})
        if attempt.needs_build:
            await attempt.prepare(
                attempt.next_head(
                    StoredArtifact(artifact.digest, artifact.source_digest, 3, artifact.size)
                )
            )
        receipt = await attempt.commit()
        await store_artifact(site.namespace.storage, site.namespace.key8, artifact)
        return receipt

    with pytest.raises(AssertionError, match="half a site"):
        await sweep(scenario(OLD, NEW, head_first), "dead")


async def test_the_sweep_notices_a_head_replaced_before_its_receipt_is_kept(sweep):
    class Forgetful(History):
        async def keep(self, head):
            pass

    async def receipt_last(site, operation):
        state = await site.state()
        forgetful = Site(site.namespace, "docs")
        forgetful.history = Forgetful(site.namespace, "docs")
        receipt = await publish(forgetful, NEW, operation)
        await site.history.keep(state.head)
        return receipt

    with pytest.raises(AssertionError, match="lost receipt"):
        await sweep(scenario(OLD, NEW, receipt_last), "dead")
