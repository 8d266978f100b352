import itertools
from contextlib import suppress

import httpx
import pytest

from gateway import concurrency
from gateway.client.publish import read_baseline
from gateway.client.remote import Refused, Remote
from gateway.client.upload import Baseline, Upload
from gateway.client.walk import Folder, FolderOptions
from gateway.concurrency import silently
from gateway.errors import Problem, PublishError
from gateway.publishing import packs
from gateway.publishing.tickets import UploadTickets
from gateway.site.contract import parse_base_url
from tests.support.api import Publisher, operation, site_of
from tests.support.sites import publish, write_folder
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio


@pytest.fixture
async def upload(gateway, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 8)
    folder = write_folder(
        tmp_path / "site", {f"{number}.txt": b"t%3d" % number for number in range(20)}
    )
    async with Remote(gateway.url, (await Publisher.new(gateway)).token, None) as remote:
        artifact = Folder(folder, FolderOptions()).hash()
        yield Upload(remote, "docs", "artifact", artifact, Baseline(), silently)


def refuse(monkeypatch, problem, when):
    """Make the server refuse some uploads, by their number."""
    redeem, seen = UploadTickets.redeem, []

    async def sometimes(*arguments):
        seen.append(arguments)
        if when(len(seen)):
            raise PublishError(problem, "injected")
        await redeem(*arguments)

    monkeypatch.setattr(UploadTickets, "redeem", sometimes)
    monkeypatch.setattr(concurrency, "PAUSES", (0, 0))


@pytest.mark.parametrize("problem", [Problem.GRANT_EXPIRED, Problem.BUSY])
async def test_an_upload_outlasts_a_passing_refusal(upload, gateway, monkeypatch, problem):
    refuse(monkeypatch, problem, lambda number: number == 7)
    await upload.deliver(nothing)
    assert len([key async for key in gateway.storage.keys("pack/") if "/0-8-" in key]) == 10


@pytest.mark.parametrize("problem", [Problem.GRANT_EXPIRED, Problem.BUSY])
async def test_an_upload_that_gets_nowhere_gives_up(upload, monkeypatch, problem):
    refuse(monkeypatch, problem, lambda _: True)
    with pytest.raises(Refused, match=problem.code):
        await upload.deliver(nothing)


@pytest.mark.parametrize("rewritten", [b"TEXT", b"", b"text, longer"])
async def test_a_file_that_changes_after_hashing_is_named(upload, tmp_path, rewritten):
    (tmp_path / "site/3.txt").write_bytes(rewritten)
    with pytest.raises(PublishError, match=r"'3\.txt' changed"):
        await upload.deliver(nothing)


@pytest.mark.parametrize("is_small", [False, True], ids=["in packs", "with the request"])
@pytest.mark.parametrize("applied", [False, True], ids=["before", "reply lost"])
async def test_the_command_survives_a_failure_of_each_store_call(
    gateway, store, tmp_path, monkeypatch, applied, is_small
):
    """The steps are the command's own: a manifest, its packs and a commit, all over HTTP."""
    monkeypatch.setattr(concurrency, "PAUSES", ())
    api, old = await Publisher.new(gateway), {"index.html": b"old", "same.css": b"same"}
    artifact = Folder(
        write_folder(tmp_path / "site", old | {"index.html": b"new"}), FolderOptions()
    ).hash()

    async def command(slug, request):
        transport = httpx.AsyncHTTPTransport(verify=False)
        async with Remote(gateway.url, api.token, None, transport) as remote:
            live = await read_baseline(remote, slug) if is_small else Baseline()
            return await Upload(remote, slug, "artifact", artifact, live, silently).deliver(
                lambda more: remote.call("PUT", f"/sites/{slug}", json=request | more)
            )

    for nth in itertools.count():
        revision, calls = 2 * nth + 1, itertools.count()
        await publish(site_of(gateway, api), old | {"index.html": b"old %d" % nth})
        request = {"operation": operation(revision), "artifact": artifact.digest}
        hook = lambda *_: fail() if next(calls) == nth else nothing()  # noqa: B023, E731
        store.before, store.after = (nothing, hook) if applied else (hook, nothing)
        with suppress(Refused):
            await command("docs", request)
        store.before = store.after = nothing
        committed = (await api.get()).json()["site"]["revision"] > revision
        assert (await api.visit()).content == (b"new" if committed else b"old %d" % nth)
        retry = await command("docs", request)
        assert (retry["idempotent"], retry["site"]["revision"]) == (committed, revision + 1)
        assert [(await api.visit(path)).content for path in old] == [b"new", b"same"]
        if next(calls) <= nth:
            break
    assert nth > 20


async def test_a_gateway_behind_a_path_gets_every_request_under_it():
    asked = []

    def answer(request):
        asked.append(request.url.path)
        return httpx.Response(200, json={"ok": True})

    base_url, transport = parse_base_url("https://example.com/extra/"), httpx.MockTransport(answer)
    async with Remote(base_url, "token", None, transport=transport) as remote:
        await remote.call("GET", "/sites")
        await remote.send("PUT", "/api/v1/grants/a")
    assert asked == ["/extra/api/v1/sites", "/extra/api/v1/grants/a"]
