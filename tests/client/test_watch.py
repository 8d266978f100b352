import asyncio
import shutil
from functools import partial

import httpx
import pytest

from gateway.client import watch
from gateway.client.folder import open_folder
from gateway.client.remote import Refused
from gateway.client.walk import FolderRules
from tests.support.gateways import eventually
from tests.support.processes import wait_for
from tests.support.sites import artifact_of, write_folder
from tests.support.stores import files_with


def build(name):
    page = f'<script src="/assets/{name}.js?v=1"></script><script src="/never.js"></script>'
    return {"index.html": page.encode(), f"assets/{name}.js": name.encode()}


@pytest.mark.anyio
async def test_only_whole_builds_are_published(tmp_path, monkeypatch, capsys):
    for name in (
        "_QUIET_WITH_FILES_MISSING",
        "_QUIET_AFTER_A_SAVE",
        "_POLL_SECONDS",
        "_RETRY_SECONDS",
    ):
        monkeypatch.setattr(watch, name, 0.03)
    folder, published = write_folder(tmp_path / "dist", build("a")), []
    failures = [Refused(502, "STORAGE_UNAVAILABLE", "Storage cannot be read", {})]

    async def publish(artifact):
        if failures:
            raise failures.pop()
        published.append(artifact.source_digest)

    async def says(text):
        async def has_said():
            return text in capsys.readouterr().err

        await eventually(has_said)

    async def has_published():
        return published

    watcher = watch.Watcher(folder, FolderRules(), partial(open_folder, folder, FolderRules()))
    watching = asyncio.create_task(watcher.run(publish))
    try:
        shutil.rmtree(folder)
        await says("does not exist")
        write_folder(folder, {"index.html": b""})
        await says("it lacks index.html")
        write_folder(folder, {"index.html": build("b")["index.html"]})
        await says("it lacks assets/b.js")
        write_folder(folder, {"_redirects": b"nonsense"} | build("b"))
        await says("_redirects")
        write_folder(folder, {"prod.env": b"TOKEN=1"})
        (folder / "_redirects").unlink()
        await says("'prod.env': environment variables")
        write_folder(folder, {".sitegateignore": b"*.env"})
        await eventually(has_published)
    finally:
        watching.cancel()
    assert (published, failures) == ([artifact_of(build("b")).source_digest], [])


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["assets/a.js", "new.html"])
async def test_a_file_that_is_opened_but_not_yet_written_is_waited_for(tmp_path, monkeypatch, path):
    for name in ("_QUIET_AFTER_A_SAVE", "_POLL_SECONDS"):
        monkeypatch.setattr(watch, name, 0.01)
    files = build("a") | {"always-empty": b""}
    folder, published = write_folder(tmp_path / "dist", files), asyncio.Queue()
    watcher = watch.Watcher(folder, FolderRules(), partial(open_folder, folder, FolderRules()))
    watching = asyncio.create_task(watcher.run(published.put))
    try:
        with (folder / path).open("wb") as output:  # This is what `generator > file` does.
            await asyncio.sleep(0.3)
            output.write(b"whole")
        assert (await published.get()).digest == artifact_of(files | {path: b"whole"}).digest
    finally:
        watching.cancel()


def test_an_open_page_reloads_and_nothing_stored_has_the_script(serve, tmp_path, browser):
    files = {
        "index.html": b'<link rel="stylesheet" href="a.css"><h1>First</h1>' + b" " * 2000,
        "large.html": b"<p>" * 1_000_000,
        "a.css": b"h1 { color: red }",
        "_headers": b"/*\n  Content-Security-Policy: default-src 'self'",
    }
    folder = write_folder(tmp_path / "site", files)
    server, page = serve(folder, "--watch"), browser.new_page()
    page.goto(url := server.site_url())
    wait_for(lambda: "Watching" in server.stderr)
    write_folder(folder, {"a.css": b"h1 { display: none }"})
    page.locator("h1").wait_for(state="hidden")
    write_folder(folder, {"index.html": b"<h2>Second</h2>"})
    page.get_by_text("Second").wait_for()

    large = httpx.get(url + "large.html").content
    assert large.startswith(files["large.html"])
    assert large.endswith(b"</script>")
    assert httpx.get(url + "a.css").content == b"h1 { display: none }"
    server.stop()
    assert files_with(server.data, "reload.js") == []
    assert httpx.get(serve(folder).site_url()).content == b"<h2>Second</h2>"
