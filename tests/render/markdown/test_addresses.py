"""A rendered site works at each of its addresses, on a port other than the one it was made on."""

import hashlib
import re
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.processes import ServerProcess, sitegate
from tests.support.sites import write_folder

VAULT = {"index.md": b"# Start\n[[Bread]]", "Bread.md": b"Flour and water"}
PLACES = ["shared", "own", "custom", "preview", "own preview", "version", "own version"]


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    home = tmp_path_factory.mktemp("addresses")
    vault, data = write_folder(home / "docs", VAULT), home / "data"
    with closing(ServerProcess(data).wait_until_listening()) as first:
        for options in ([], ["--preview", "next"]):
            assert (
                sitegate("publish", vault, "--markdown", "--data", data, *options).returncode == 0
            )
        key8 = hashlib.sha256(first.token().encode()).hexdigest()[:8]
        added = sitegate("domain", "add", "docs.localhost", f"{key8}/docs", "--data", data)
        assert added.returncode == 0
        first.stop()
    with closing(ServerProcess(data).wait_until_listening()) as server:
        site, headers = (
            f"{server.url}/api/v1/sites/docs",
            {"authorization": f"Bearer {server.token()}"},
        )
        (preview,) = httpx.get(f"{site}/previews", headers=headers).json()["previews"]
        links = httpx.get(f"{site}/versions/1", headers=headers).json()["urls"]
        urls = [
            f"{server.url}/p/{key8}/docs/",
            f"http://docs--{key8}.localhost:{server.port}/",
            f"http://docs.localhost:{server.port}/",
            *(preview["url"], preview["ownUrl"], links["previewUrl"], links["ownPreviewUrl"]),
        ]
        yield dict(zip(PLACES, urls, strict=True))


@pytest.mark.parametrize("place", PLACES)
def test_a_visitor_stays_at_the_address_that_they_came_to(roots, page, place):
    root = roots[place]
    assert page.goto(f"{root}n/no/such/note/").status == 404
    expect(page.locator(".frame")).to_have_css("display", "grid")
    expect(page.get_by_text("Go to the home page")).to_have_js_property("href", root)
    page.get_by_role("button", name="Search").click()
    page.keyboard.type("flour")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{root}n/bread/")
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".graph")).to_contain_text("Drag to move")

    fetch = "async (url) => (await fetch(url)).text()"
    sitemap = page.evaluate(fetch, f"{root}sitemap.xml")
    assert re.findall("<loc>(.*?)</loc>", sitemap) == [root, f"{root}n/bread/"]
    assert page.evaluate(fetch, f"{root}robots.txt").endswith(f"Sitemap: {root}sitemap.xml\n")
