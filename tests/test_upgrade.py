"""Stores of each format, written by the release itself, under today's gateway."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.support.api import Publisher, manifest_of, refusal
from tests.support.content import COUNTER, document, page, patch_request
from tests.support.minio import use_minio
from tests.support.needs import need
from tests.support.processes import sitegate
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio

FORMAT_1, FORMAT_2 = "30ed5ff", "a5221be"
ONE = {"index.html": page("one"), "app-1.js": b"first", "big.bin": bytes(range(256)) * 10_000}
TWO = {"index.html": page("two"), "app-2.js": b"second", "big.bin": ONE["big.bin"]}
THREE = TWO | {"index.html": page("three")}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Gives the environment in which `sitegate` is that of a commit."""

    @cache
    def environment(commit):
        folder, root = tmp_path_factory.mktemp("release"), Path(__file__).parents[1]
        archive = subprocess.run(["git", "-C", root, "archive", commit], capture_output=True)
        need(archive.returncode == 0, f"the commit {commit}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        env = {"PYTHONPATH": str(folder)}
        where = [sys.executable, "-P", "-c", "import gateway; print(gateway.__file__)"]
        assert str(folder) in subprocess.check_output(where, env=env, text=True)
        return env

    return environment


@pytest.fixture(params=["embedded", "minio"])
def store(request, monkeypatch):
    return ["--store", use_minio(monkeypatch)] if request.param == "minio" else []


class FileByFile(Publisher):
    """Uploads as the clients of format 1 did."""

    async def send_packs(self, files, kind="artifact", slug="docs", **_):
        route = f"/sites/{slug}/{kind}s"
        stored = (await self.call("POST", route, {"files": manifest_of(files)["files"]})).json()
        granted = await self.call("POST", f"{route}/{stored['digest']}/grants", {"page": 0})
        for grant in granted.json()["grants"]:
            (await self.http.put(grant["href"], content=files[grant["path"]])).raise_for_status()
        return stored


@pytest.mark.parametrize("commit", [FORMAT_1, FORMAT_2])
async def test_all_that_a_release_stored_still_works(serve, release, tmp_path, store, commit):
    old = serve(*store, env=release(commit))
    async with httpx.AsyncClient(base_url=old.url, verify=False) as http:
        api = (FileByFile if commit == FORMAT_1 else Publisher)(http, old.token())
        await api.publish(ONE)
        await api.publish(TWO, 1, codeSnippets=[COUNTER], keepAssets=["*.js"])
        await api.publish({"index.md": b"# Noted"}, kind="vault", slug="notes")
        await api.save_draft(document("drafted"))
        member = await api.member("sites:read")
        versions, link = await api.versions(), (await api.version(1))["urls"]["previewUrl"]
        unfinished = await api.staged({"index.html": b"half", "late.js": b"late"}, slug="other")
        decorated = (await api.visit()).content
    old.stop()
    assert sitegate("check", *store[1:], "--data", old.data).returncode == 0

    new = serve(*store)
    async with httpx.AsyncClient(base_url=new.url, verify=False) as http:
        api, member.http = Publisher(http, api.token), http
        assert (await api.visit()).content == decorated
        assert "Noted" in (await api.visit(slug="notes")).text
        assert (await http.get(httpx.URL(link).path)).content == ONE["index.html"]
        for before, now in zip(versions, await member.versions(), strict=True):
            assert before.items() <= now.items()
        if commit == FORMAT_1:  # Its uploads start again, under the same operation.
            assert refusal(await api.put(unfinished, "other")) == (400, "UPLOAD_MISSING")
            await api.staged({"index.html": b"half", "late.js": b"late"}, slug="other")
        assert (await api.put(unfinished, "other")).status_code == 201
        assert (await api.visit("late.js", "other")).content == b"late"

        assert (await api.patch(patch_request((await api.version(2))["version"]))).is_success
        assert (await api.visit()).content == TWO["index.html"]
        assert (await api.visit("app-1.js")).content == b"first"

        folder = write_folder(tmp_path / "docs", THREE)
        env = release(FORMAT_2) | {"SITEGATE_URL": new.url, "SITEGATE_TOKEN": api.token}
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


async def test_what_only_format_2_has_still_works(serve, release, tmp_path, store):
    old, place = serve(*store, env=release(FORMAT_2)), store[1:] or [tmp_path / "data"]
    async with httpx.AsyncClient(base_url=old.url, verify=False) as http:
        api = Publisher(http, old.token())
        await api.publish(ONE, commit="abc123", sequence=5, project="1" * 64)
        await api.publish(ONE, slug="private")
        await api.call("PUT", "/sites/private/password", {"password": "open sesame"})
        await api.call("PUT", "/sites/docs/retention", {"last": 9})
        link = (await api.preview("next", TWO)).json()["preview"]["url"]
        narrow = await api.member("sites:read", site="docs")
    sitegate("domain", "add", "www.example.test", f"{api.key8}/docs", "--data", old.data)
    old.stop()
    assert sitegate("copy", *place, tmp_path / "backup", env=release(FORMAT_2)).returncode == 0

    new = serve(*store)
    async with httpx.AsyncClient(base_url=new.url, verify=False) as http:
        api.http = narrow.http = http
        [first] = await narrow.versions()
        assert (first["commit"], first["sequence"]) == ("abc123", 5)
        assert refusal(await narrow.get("private")) == (403, "FORBIDDEN")
        assert refusal(await api.publish(TWO, 1, sequence=4)) == (409, "SUPERSEDED")
        assert refusal(await api.publish(TWO, 1, sameProject=True)) == (409, "OTHER_PROJECT")
        assert (await http.get(httpx.URL(link).path)).content == TWO["index.html"]
        assert (await api.promote("next", 1)).is_success
        at_domain = await http.get("/", headers={"host": "www.example.test"})
        assert at_domain.content == TWO["index.html"]
        at_origin = {"host": f"private--{api.key8}.localhost"}
        assert (await http.get("/", headers=at_origin)).status_code == 401
        await api.call("PUT", "/sites/private/password", {"password": "another one"})
    for command in (["copy", *place, tmp_path / "backup"], ["check", tmp_path / "backup"]):
        assert (done := sitegate(*command)).returncode == 0, done.stderr
