import asyncio
import shutil

import httpx
import pytest

from gateway.client import watch
from gateway.client.remote import Refused
from gateway.client.walk import FolderOptions
from tests.support.gateways import eventually
from tests.support.processes import sitegate, wait_for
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

    watcher = watch.Watcher(folder, FolderOptions())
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
    watcher = watch.Watcher(folder, FolderOptions())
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
    assert large.startswith(b"<script")
    assert large.endswith(files["large.html"])
    assert httpx.get(url + "a.css").content == b"h1 { display: none }"
    server.stop()
    assert files_with(server.data, "reload.js") == []
    assert httpx.get(serve(folder).site_url()).content == b"<h2>Second</h2>"


STRICT = "default-src 'none'; require-trusted-types-for 'script'"
INLINE = "<script>window.ran = true</script>"
HARD_PAGES = {
    "comment": f"<!doctype html><h1>TEXT</h1><!-- {INLINE}",
    "meta": f'<!doctype html><meta http-equiv="Content-Security-Policy" content="{STRICT}">'
    f"<h1>TEXT</h1>{INLINE}",
    "header": f'\ufeff<!-- a --><!DOCTYPE html><html lang="cy"><h1>TEXT</h1>{INLINE}',
    "isolated": "<!doctype html><h1>TEXT</h1>",
}
HEADERS = f"""/header
  Content-Security-Policy: {STRICT}; frame-ancestors 'none'
/isolated
  Cross-Origin-Opener-Policy: same-origin
  Cross-Origin-Embedder-Policy: require-corp
"""


def hard_pages(text):
    files = {f"{name}.html": page.replace("TEXT", text) for name, page in HARD_PAGES.items()}
    files |= {"index.html": f"<h1>{text}</h1>", "_headers": HEADERS}
    return {path: body.encode() for path, body in files.items()}


def test_a_tab_follows_whatever_its_page_has_and_its_policy_still_holds(serve, tmp_path, browser):
    folder = write_folder(tmp_path / "site", hard_pages("First"))
    server = serve(folder, "--watch")
    tabs = {name: browser.new_page() for name in HARD_PAGES}
    for name, tab in tabs.items():
        tab.goto(server.site_url() + name)
    wait_for(lambda: "Watching" in server.stderr)
    write_folder(folder, hard_pages("Second"))
    for tab in tabs.values():
        tab.get_by_text("Second").wait_for()
        assert tab.evaluate("[document.compatMode, !window.ran]") == ["CSS1Compat", True]
    assert tabs["header"].evaluate("document.documentElement.lang") == "cy"
    policy = httpx.get(server.site_url() + "header").headers["content-security-policy"]
    assert policy == "frame-ancestors 'none'"


def test_a_tab_follows_a_deletion_and_the_terminal_a_repair(serve, tmp_path, browser):
    folder = write_folder(tmp_path / "site", {"index.html": b"<h1>First</h1>"})
    server, tab = serve(folder, "--watch"), browser.new_page()
    tab.goto(server.site_url())
    wait_for(lambda: "Watching" in server.stderr)
    write_folder(folder, {"_redirects": b"nonsense\nmore"})
    wait_for(lambda: "Not published" in server.stderr)
    (folder / "_redirects").unlink()
    wait_for(lambda: "Repaired" in server.stderr)
    assert ("\\n" in server.stderr, "\n_redirects, line 2" in server.stderr) == (False, True)

    assert sitegate("delete", "site", "--data", server.data).returncode == 0
    tab.get_by_role("heading", name="No site is at this address").wait_for()
    write_folder(folder, {"index.html": b"<h1>Second</h1>"})
    tab.get_by_text("Second").wait_for()
