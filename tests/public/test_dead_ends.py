"""Wherever a browser finds nothing, it is told what to do. A program gets JSON."""

import json

import httpx
import pytest

from tests.support.browser import chromium
from tests.support.processes import sitegate
from tests.support.sites import ROOT, write_folder
from tests.support.stores import fail

HTML = {"accept": "text/html"}


@pytest.fixture
def browser():
    """One for each test, since an open one leaves no room for another event loop."""
    with chromium() as browser:
        yield browser


def test_each_dead_end_says_what_happened_and_what_to_do(serve, tmp_path, browser):
    server = serve()

    def run(*arguments):
        return json.loads(sitegate(*arguments, "--data", server.data, "--json").stdout)

    def mistyped(url):
        label = url.partition("://")[2].partition("-")[0] if "/preview/" not in url else url[-33:-1]
        return url.replace(label, label[::-1])

    folder = write_folder(tmp_path / "site", {"index.html": b"<h1>Home</h1>"})
    live, deleted = (run("publish", folder, "--slug", slug) for slug in ("kept", "secret-plan"))
    preview = run("publish", folder, "--slug", "kept", "--preview", "a")["preview"]
    previews = [preview["url"], preview["ownUrl"]]
    run("previews", "kept", "--delete", "a")
    run("delete", "secret-plan")
    elsewhere = f"http://www.localhost:{server.port}/"
    expected = {
        ("Sitegate is running", "sitegate publish"): [f"{server.url}/", elsewhere],
        ("No site is at this address", "sitegate sites"): [
            *(f"{server.url}/kept/", f"{server.url}/p/", f"{server.url}/p/00000000/never/"),
            *(f"{elsewhere}a", deleted["ownUrl"], deleted["site"]["url"]),
        ],
        ("This preview has ended", "new link"): previews,
        ("No preview is at this address", "mistyped"): [*map(mistyped, previews), previews[0][:-9]],
        ("Not found", "home page"): [live["site"]["url"] + "a/b"],
    }
    tab = browser.new_page(viewport={"width": 360, "height": 640})
    for (title, advice), urls in expected.items():
        bodies = set()
        for url in map(httpx.URL, urls):
            reply = tab.goto(str(url))
            bodies.add(reply.body())
            assert (reply.status, tab.inner_text("h1")) == (404, title), url
            assert advice in tab.inner_text("body")
            assert tab.evaluate("document.documentElement.scrollWidth") <= 360
            plain = httpx.get(url.copy_with(host="127.0.0.1"), headers={"host": url.host})
            assert plain.json()["error"] == "not_found"
        assert len(bodies) == 1
    tab.get_by_role("link").click()
    assert tab.inner_text("h1") == "Home"


@pytest.mark.anyio
async def test_a_failing_store_gets_a_page_too(gateway, store):
    store.before = fail
    for path, host in ((ROOT, "127.0.0.1"), ("/", "www.example.com")):
        reply = await gateway.http.get(path, headers=HTML | {"host": host})
        assert (reply.status_code, reply.headers["cache-control"]) == (502, "no-store")
        assert "Try again" in reply.text


@pytest.mark.anyio
async def test_a_signed_request_that_asks_for_html_keeps_its_error(gateway):
    reply = await gateway.http.get("/objects/q/a?exp=1&sig=a", headers=HTML)
    assert reply.json() == {"error": "invalid_key"}
