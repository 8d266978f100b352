"""`publish`, its dry run and `serve FOLDER` are one publisher, with one set of guards."""

import asyncio
import base64
import random

import httpx
import pytest

from gateway.client.publish import Publisher, read_baseline
from gateway.client.remote import Remote
from gateway.data_folder import DataFolder
from tests.support.api import manifest_of, operation, refusal, served_files
from tests.support.maintenance import gc
from tests.support.processes import ServerProcess, Terminal, sitegate
from tests.support.retention import files_of
from tests.support.sites import artifact_of, write_folder
from tests.support.stores import nothing

pytestmark = pytest.mark.anyio

HOME = {"index.html": b"home"}


@pytest.fixture
def terminal(tmp_path, gateway, api):
    return Terminal(write_folder(tmp_path / "docs", HOME), gateway.url, api.token)


@pytest.fixture
async def remote(gateway, api, tmp_path):
    async with Remote(gateway.url, api.token, DataFolder(tmp_path / "client")) as remote:
        yield remote


async def publish_by(remote, files):
    live = await read_baseline(remote, "docs")
    publisher = Publisher("docs")
    await publisher.publish(remote, artifact_of(files), live)
    return publisher.files_sent


def test_serve_keeps_the_home_page_and_guards_its_site(serve, tmp_path):
    folder = write_folder(tmp_path / "a" / "site", HOME | {"other.html": b"other"})
    first = serve(folder)
    first.site_url()
    stranger = write_folder(tmp_path / "b" / "site", {"index.html": b"another project"})
    refused = sitegate("publish", stranger, "--data", first.data)
    assert (refused.returncode, "[OTHER_PROJECT]" in refused.stderr) == (1, True)
    first.stop()

    (folder / "index.html").unlink()
    second = ServerProcess(first.data, folder)
    try:
        assert (second.process.wait(60), "[NO_HOME_PAGE]" in second.stderr) == (1, True)
    finally:
        second.close()
    (folder / "index.html").write_bytes(b"home")
    assert httpx.get(serve(folder).site_url()).content == b"home"


@pytest.mark.parametrize(
    ("options", "files", "code"),
    [
        (["--expect", "7"], {}, "REVISION_CONFLICT"),
        (["--sequence", "4"], {}, "SUPERSEDED"),
        (["--slug", "docs"], {"index.html": None, "a.txt": b"a"}, "NO_HOME_PAGE"),
        ([], {}, "OTHER_PROJECT"),
        (["--slug", "docs", "--expect", "1", "--sequence", "5"], {"a.txt": b"a"}, None),
    ],
)
async def test_a_dry_run_gives_the_real_runs_verdict(terminal, api, store, options, files, code):
    await api.publish(HOME, sequence=5, **({"project": "0" * 64} if not options else {}))
    for path, body in files.items():
        (terminal.folder / path).write_bytes(body) if body else (terminal.folder / path).unlink()
    store.calls.clear()
    rehearsed = await terminal.publish("--dry-run", *options)
    assert store.changes() == []
    for run in (rehearsed, await terminal.publish(*options)):
        assert (run.returncode, f"[{code}]" in run.stderr) == ((1, True) if code else (0, False))


async def test_seeded_edits_reach_the_site_whichever_way_they_travel(gateway, api, remote):
    dice, files = random.Random(0), files_of(*map(str, range(600))) | HOME
    for _ in range(12):
        await publish_by(remote, files)
        served = await served_files(gateway, api)
        wanted = artifact_of(files).files
        assert {(f.path, f.sha256) for f in served.values()} == {(f.path, f.sha256) for f in wanted}
        known = set(files.values())
        for _ in range(dice.choice([0, 1, 3, 400])):
            path, new = dice.choice(sorted(files.keys() - HOME)), f"{dice.random()}.css"
            match dice.choice(["edit", "add", "rename", "swap", "remove"]):
                case "edit":
                    files[path] = dice.randbytes(dice.choice([0, 9, 90_000]))
                case "add":
                    files[new] = dice.randbytes(9)
                case "rename":
                    files[new] = files.pop(path)
                case "swap":
                    files[path], files["index.html"] = files["index.html"], files[path]
                case "remove":
                    del files[path]
        unknown = {body for body in files.values() if body not in known}
        assert await publish_by(remote, files) <= len(unknown) + len(files) // 4
        assert (await api.visit()).content == files["index.html"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"base": 2}, (400, "UPLOAD_MISSING")),
        ({"removed": [0]}, (400, "UPLOAD_MISSING")),
        ({"body": b"not this"}, (400, "UPLOAD_MISMATCH")),
        ({"body": None}, (400, "UPLOAD_MISSING")),
    ],
)
async def test_changes_that_do_not_give_the_digest_are_refused(api, changes, expected):
    await api.publish(HOME)
    new, changes = {"a.txt": b"the file"}, dict(changes)
    (row,) = manifest_of(new)["files"]
    if body := changes.pop("body", new["a.txt"]):
        row["base64"] = base64.b64encode(body).decode()
    request = {"operation": operation(1), "artifact": artifact_of(HOME | new).digest}
    reply = await api.put(request | {"changes": {"base": 1, "files": [row]} | changes})
    assert refusal(reply) == expected
    assert (await api.visit("a.txt")).status_code == 404


@pytest.mark.parametrize("moment", ["plan/", "pack/", "ops/", "version/"])
async def test_an_upload_that_a_collection_overtakes_starts_again(
    api, remote, store, real_store, moment
):
    await publish_by(remote, HOME)
    files = HOME | {"big": random.Random(0).randbytes(3 * 2**20)} | files_of("a")

    async def collect_once(method, key):
        if method == "write" and key.startswith(moment):
            store.after = nothing
            await gc(real_store)

    store.after = collect_once
    await asyncio.wait_for(publish_by(remote, files), 20)
    assert store.after is nothing
    assert (await api.visit("big")).content == files["big"]
