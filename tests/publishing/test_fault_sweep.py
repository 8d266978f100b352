"""Fail the Nth store call of an operation, check the promises, and raise N until nothing fails."""

import pytest

from gateway.publishing.build import Builder
from gateway.publishing.operations import Built, Site
from gateway.publishing.patching import Patch, Replacement, RunningPatches, commit_patch
from gateway.publishing.prebuilt import new_operation
from gateway.publishing.restore import restore
from gateway.publishing.upload import store_artifact
from tests.support.content import COUNTER, replacing
from tests.support.sites import artifact_of, delete, publish
from tests.support.sweep import FAULTS, Scenario, open_sweep

pytestmark = pytest.mark.anyio

OLD = {"index.html": b"old", "same.css": b"same", "gone.js": b"gone"}
NEW = {"index.html": b"new", "same.css": b"same", "added.js": b"added"}
PLAIN = {"index.html": b"<!doctype html><head><title>A</title></head><p>a", "same.css": b"same"}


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
        builder = Builder(site, trusted=True)
        version = await builder.versions.find(await site.state(), "1")
        return await restore(builder, version, operation, {}, None)

    return earlier, change


async def set_up_patch(site):
    await publish(site, PLAIN)
    content = {"codeSnippets": [COUNTER]}
    earlier = await Builder(site, trusted=True).redecorate(new_operation(1), {}, content, None)
    replacement = Replacement(*replacing(COUNTER, code="fixed()").values())
    patch, running = Patch("2", {"codeSnippets": [replacement]}, None), RunningPatches()
    return earlier, lambda site: commit_patch(
        Builder(site, trusted=True), patch, "key", {}, running
    )


def with_script(code):
    page = PLAIN["index.html"].replace(b"</head>", b"<script>%s</script></head>" % code.encode())
    return PLAIN | {"index.html": page}


SCENARIOS = {
    "publish": scenario({}, NEW, publish_new),
    "update": scenario(OLD, NEW, publish_new),
    "delete": scenario(OLD, {}, delete),
    "restore": Scenario(NEW, OLD, set_up_restore),
    "patch": Scenario(with_script(COUNTER["code"]), with_script("fixed()"), set_up_patch),
}


@pytest.fixture
async def sweep(tmp_path, real_store):
    async with open_sweep(tmp_path, real_store) as sweep:
        yield sweep


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", SCENARIOS)
async def test_visitors_see_a_whole_site_and_the_retry_commits_once(sweep, name, fault):
    assert await sweep(SCENARIOS[name], fault) >= 10


async def test_the_sweep_notices_a_head_written_before_its_artifact(sweep):
    async def head_first(site, operation):
        artifact = artifact_of(NEW)

        async def promise(_):
            return Built(artifact.digest, f"sha256:{artifact.digest}", 3, artifact.size)

        receipt = await site.publish(operation, {}, promise)
        await store_artifact(site.namespace.storage, site.namespace.key8, artifact)
        return receipt

    with pytest.raises(AssertionError, match="half a site"):
        await sweep(scenario(OLD, NEW, head_first), "dead")


async def test_the_sweep_notices_a_head_replaced_before_its_receipt_is_kept(sweep):
    class Forgetful(Site):
        async def _keep_receipt(self, state):
            pass

    async def receipt_last(site, operation):
        state = await site.state()
        receipt = await publish(Forgetful(site.namespace, "docs"), NEW, operation)
        await site._keep_receipt(state)
        return receipt

    with pytest.raises(AssertionError, match="lost receipt"):
        await sweep(scenario(OLD, NEW, receipt_last), "dead")
