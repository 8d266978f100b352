"""The commands that change a live site, with a browser as the judge."""

import json
from functools import partial

import httpx
import pytest

from tests.support.api import operation
from tests.support.content import document, page
from tests.support.processes import sitegate
from tests.support.sites import write_folder

FILES = {
    "site/index.html": page("Fresh bread"),
    "notes/index.md": b"# Fresh bread\n\nSee [[rye]].",
    "notes/rye.md": b"# Rye\n\nCaraway seeds.",
    "counter.js": b"\xef\xbb\xbfwindow.counted = 1;\r\n",
    "fixed.js": b"window.counted = 2; // \x1b[2J",
    "latin.js": b"// caf\xe9",
}


@pytest.fixture
def server(serve, tmp_path):
    write_folder(tmp_path, FILES)
    return serve("--access-log", tmp_path / "log", data=tmp_path / ".sitegate")


@pytest.fixture
def attempt(server, tmp_path):
    return partial(sitegate, cwd=tmp_path)


@pytest.fixture
def run(attempt):
    def succeed(*arguments, **options):
        done = attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return succeed


@pytest.fixture
def http(server):
    bearer = {"authorization": f"Bearer {server.token()}"}
    with httpx.Client(base_url=f"{server.url}/api/v1/sites/docs", headers=bearer, timeout=60) as it:
        yield it


def save_draft(http, content):
    etag = http.get("/draft").headers.get("x-object-etag")
    condition = {"if-match": etag} if etag else {"if-none-match": "*"}
    http.put("/draft", json={"draftContent": content}, headers=condition).raise_for_status()


@pytest.mark.parametrize("kind", ["prebuilt", "markdown", "document"])
def test_in_a_browser_a_snippet_runs_a_patch_applies_and_a_rollback_undoes(
    run, http, browser, kind
):
    styled = "brand" if kind == "markdown" else "hero"

    def look(url):
        with browser.new_context() as context:  # with nothing cached
            tab = context.new_page()
            body = tab.goto(url).body()
            assert ("Fresh bread" in tab.inner_text("body"), b"Unfinished" in body) == (True, False)
            radius = tab.locator(f".{styled}").evaluate("e => getComputedStyle(e).borderRadius")
            return tab.evaluate("window.counted"), radius, body

    if kind == "document":
        save_draft(http, document("Fresh bread"))
        http.post("/draft/publish", json={"operation": operation()}).raise_for_status()
    else:
        run(
            "publish", *(["site"] if kind == "prebuilt" else ["notes", "--markdown"]), "--slug=docs"
        )
    save_draft(http, document("Unfinished"))
    run("snippet", "add", "docs", "counter", "counter.js")
    url = run("style", "add", "docs", styled, "border-radius=3")
    before = look(url)
    assert before[:2] == (1, "3px")
    run("patch", "docs", "--disable", "counter", "--style", f"{styled}.borderRadius=11", "--yes")
    assert look(url)[:2] == (None, "11px")
    run("rollback", "docs")
    assert look(url) == before
    assert http.get("/draft").json()["draftContent"] == document("Unfinished")


def test_an_old_vaults_preview_loads_and_searches_and_is_not_logged(run, server, browser, tmp_path):
    run("publish", "notes", "--markdown", "--slug", "docs")
    run("delete", "docs")
    link = json.loads(run("versions", "docs", "1", "--json"))["urls"]["previewUrl"]
    with browser.new_context() as context:
        tab, replies = context.new_page(), []
        tab.on("response", replies.append)
        tab.goto(link)
        tab.click("[data-search]")
        tab.keyboard.type("caraway")
        tab.locator("dialog a", has_text="Rye").click()
        tab.wait_for_url(f"{link}n/rye/")
        assert {(reply.status, reply.url.startswith(link)) for reply in replies} == {(200, True)}
    assert server.stop() == 0
    log = (tmp_path / "log").read_text()
    assert ("/preview/" in log, link[-44:-1] in log + server.stderr) == (True, False)


def test_a_patch_shows_the_change_and_a_link_and_waits_for_a_yes(run, attempt, server):
    url = run("publish", "site")
    run("snippet", "add", "site", "counter", "counter.js")
    patch = partial(attempt, "patch", "site", "--code", "counter=fixed.js", "--label", "Fix")
    for answer in ("n\n", ""):
        declined = patch(stdin=answer)
        assert (declined.returncode, "counted = 1" in httpx.get(url).text) == (1, True)
    assert "- code: window.counted = 1;\n+ code: window.counted = 2; // \\x1b" in declined.stderr
    host = declined.stderr.partition("Preview: ")[2].split("/")[2]
    assert "counted = 2" in httpx.get(server.url, headers={"host": host}).text
    assert (patch(stdin="y\n").stdout, "counted = 2" in httpx.get(url).text) == (f"{url}\n", True)
    assert "Nothing to publish" in patch().stderr
    run("snippet", "remove", "site", "counter")
    assert httpx.get(url).content == FILES["site/index.html"]
    rows = [line.split() for line in run("versions", "site", "--limit", "2").splitlines()[1:]]
    assert (rows[0][:2], rows[1][0], rows[1][-1]) == (["live", "4"], "3", "Fix")


def test_each_mistake_gets_one_line(run, attempt):
    run("publish", "site")
    mistakes = {
        "rollback site": "No earlier version",
        "rollback site 9": "no version '9'",
        "rollback site ../draft": "not a version's number",
        "versions typo": "nothing has been published",
        "patch site": "say what to change",
        "patch site --disable counter": "see `sitegate snippet add`",
        "patch typo --disable counter": "no site is live",
        "patch site --style hero": "not ID.PROPERTY=VALUE",
        "snippet add site a latin.js": "not UTF-8",
        "style add site hero behavior=x": "behavior",
        "member add ci --scope all": "publish:write",
    }
    for command, cause in mistakes.items():
        done = attempt(*command.split())
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert cause in done.stderr


def test_an_owner_shares_the_namespace_and_takes_it_back(run, attempt):
    run("publish", "site")
    reader = {"SITEGATE_TOKEN": run("member", "add", "audit", "--scope", "sites:read")}
    assert "live" in run("versions", "site", env=reader)
    assert attempt("delete", "site", env=reader).stderr.endswith("publish:write [FORBIDDEN]\n")
    member_id, scopes, *_ = run("member", "list").splitlines()[1].split()
    run("member", "revoke", member_id)
    assert (scopes, "revoked" in attempt("sites", env=reader).stderr) == ("sites:read", True)


@pytest.mark.parametrize("command", ["publish", "serve"])
def test_both_commands_keep_assets_and_snippets(run, server, serve, tmp_path, command):
    write_folder(tmp_path, {"site/js/old.js": b"old"})
    url = run("publish", "site")
    run("snippet", "add", "site", "counter", "counter.js")
    (tmp_path / "site/js/old.js").rename(tmp_path / "site/js/new.js")
    if command == "publish":
        run("publish", "site", "--keep-assets", "js/*")
    else:
        for outcome in ("Published revision 3", "Unchanged since revision 3"):
            server.stop()
            server = serve(tmp_path / "site", "--keep-assets", "js/*", data=server.data)
            url = server.site_url()
            assert outcome in server.stderr
    assert [httpx.get(f"{url}js/{name}.js").text for name in ("old", "new")] == ["old", "old"]
    assert httpx.get(url).text.count("counted") == 1


@pytest.mark.parametrize("arguments", [["site"], ["notes", "--markdown", "--slug=site"]])
def test_a_rollback_gets_past_a_bad_build_that_was_published_twice(run, tmp_path, arguments):
    url = run("publish", *arguments)
    write_folder(tmp_path, {"site/index.html": page("Stale"), "notes/index.md": b"# Stale"})
    for _ in range(2):
        run("publish", *arguments)
    run("rollback", "site")
    assert "Fresh bread" in httpx.get(url).text
    rows = run("versions", "site").splitlines()[1:]
    assert [row.partition("as in ")[2][:1] for row in rows] == ["1", "2", "", ""]


def test_a_token_that_lacks_two_scopes_is_told_of_both(run, attempt):
    env = {"SITEGATE_TOKEN": run("member", "add", "editor", "--scope", "draft:write")}
    for command in (
        *("publish site", "delete site", "rollback site", "promote site a"),
        *("patch site --enable a", "style remove site a"),
    ):
        said = attempt(*command.split(), env=env).stderr
        assert ("sites:read" in said, "publish:write" in said) == (True, True), said
    said = attempt("publish", "site", "--preview", "a", "--dry-run", env=env).stderr
    assert ("sites:read" in said, "preview:write" in said) == (True, True)
