"""A store of format 1, written by the release itself, under today's gateway."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.api import Publisher, operation, refusal
from tests.support.content import COUNTER, document, page, patch_request
from tests.support.minio import use_minio
from tests.support.needs import need
from tests.support.processes import sitegate
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio

RELEASE = "30ed5ff"
ONE = {"index.html": page("one"), "app-1.js": b"first", "big.bin": bytes(range(256)) * 10_000}
TWO = {"index.html": page("two"), "app-2.js": b"second", "big.bin": ONE["big.bin"]}
THREE = TWO | {"index.html": page("three")}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which `sitegate` is the released one."""
    folder, root = tmp_path_factory.mktemp("release"), Path(__file__).parents[1]
    archive = subprocess.run(["git", "-C", root, "archive", RELEASE], capture_output=True)
    need(archive.returncode == 0, f"the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-P", "-c", "import gateway; print(gateway.__file__)"]
    assert str(folder) in subprocess.check_output(where, env=env, text=True)
    return env


@pytest.mark.parametrize("kind", ["embedded", "minio"])
async def test_all_that_the_release_stored_still_works(serve, release, tmp_path, monkeypatch, kind):
    store = ["--store", use_minio(monkeypatch)] if kind == "minio" else []
    old = serve(*store, env=release)
    async with httpx.AsyncClient(base_url=old.url, verify=False) as http:
        api = Publisher(http, old.token())
        await api.publish(ONE)
        await api.publish(TWO, 1, codeSnippets=[COUNTER], keepAssets=["*.js"])
        await api.save_draft(document("drafted"))
        member = await api.member("sites:read")
        versions, link = await api.versions(), (await api.version(1))["urls"]["previewUrl"]
        unfinished = await api.staged({"index.html": b"half", "late.js": b"late"}, slug="other")
        notes = await api.staged({"index.md": b"# Noted"}, kind="vault", slug="notes")
        stale = {"operation": operation(), "artifact": (await api.grants(THREE))[0]}
        assert (await api.put(stale, "third")).status_code == 400
        decorated = (await api.visit()).content
    old.stop()

    new = serve(*store)
    async with httpx.AsyncClient(base_url=new.url, verify=False) as http:
        api.http = member.http = http
        assert (await api.visit()).content == decorated
        assert (await http.get(httpx.URL(link).path)).content == ONE["index.html"]
        for before, now in zip(versions, await member.versions(), strict=True):
            assert before.items() <= now.items()
        # The release kept manifests for the whole namespace, so they can be another site's.
        for narrow in (
            await api.member("sites:read", "publish:write", site="mine"),
            await api.member("publish:write"),
        ):
            for request in (unfinished, notes):
                taken = await narrow.put(request | {"operation": operation()}, "mine")
                assert refusal(taken) == (400, "UPLOAD_MISSING")
        assert (await api.put(unfinished, "other")).status_code == 201
        assert (await api.visit("late.js", "other")).content == b"late"
        assert (await api.put(notes, "notes")).status_code == 201
        await api.staged(THREE, slug="third")
        assert (await api.put(stale, "third")).status_code == 201

        assert (await api.patch(patch_request((await api.version(2))["version"]))).is_success
        assert (await api.visit()).content == TWO["index.html"]
        assert (await api.visit("app-1.js")).content == b"first"

        folder = write_folder(tmp_path / "docs", THREE)
        env = release | {"SITEGATE_URL": new.url, "SITEGATE_TOKEN": api.token}
        done = sitegate("publish", folder, env=env, cwd=tmp_path)
        assert "Published revision 4 (uploaded: 1 of 3)" in done.stderr
        assert (await api.publish_draft(4)).is_success
        assert "drafted" in (await api.visit()).text

        assert (await api.restore(2, 5)).is_success
        assert (await api.visit()).content == decorated
        assert sitegate("gc", *store[1:], "--grace", 0, "--data", new.data).returncode == 0
        assert (await api.restore(1, 6)).is_success
        assert {path: (await api.visit(path)).content for path in ONE} == ONE
    new.stop()
    assert sitegate("check", *store[1:], "--data", new.data).returncode == 0


async def test_the_release_reads_todays_versions_and_refuses_narrow_members(serve, release):
    new = serve()
    secret = {"OBJECT_PROXY_SECRET": (new.data / "secret").read_text().strip()}
    old = serve("--url", new.url, verb="api", env=release | secret)
    async with (
        httpx.AsyncClient(base_url=new.url, verify=False) as http,
        httpx.AsyncClient(base_url=old.url, verify=False) as old_http,
    ):
        api = Publisher(http, new.token())
        await api.publish(ONE, label="First", commit="abc123", sequence=1)
        await api.preview("next", TWO)
        await api.promote("next", 1)
        wide = await api.member("sites:read")
        narrow = [await api.member("sites:read", site="blog"), await api.member("preview:write")]
        for each in (api, wide, *narrow):
            each.http = old_http
        assert [each["label"] for each in await wide.versions()] == ["Promotion of next", "First"]
        assert [(await each.get()).status_code for each in narrow] == [401, 401]
        assert len((await api.call("GET", "/members")).json()["members"]) == 1
