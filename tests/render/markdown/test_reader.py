"""The rendered site in Chromium, served by a real gateway."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.render.markdown.vaults import example, write_site
from tests.support.processes import ServerProcess

ODD = {"Ünï 𠮷.md": "# \\<img src=x> odd\n\nFirst.\n\nThen constructor and 𠮷野家."}
BULK = {f"bulk/{n}.md": f"{'padding' * 10} " * 240 for n in range(130)}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The example vault, with a site for each content mode in a folder of that name."""
    folder = tmp_path_factory.mktemp("reader")
    write_site(folder / "site", example())
    write_site(folder / "site/none", example() | ODD, indexContent=False)
    write_site(folder / "site/inline", example() | ODD)
    write_site(folder / "site/shards", example() | ODD | BULK)
    write_site(folder / "site/single", {"only.md": ""})
    server = ServerProcess(folder / "data", folder / "site")
    try:
        yield server.wait_until_listening().site_url()
    finally:
        server.close()


@pytest.mark.parametrize("mode", ["none", "inline", "shards"])
def test_search_finds_notes_in_each_content_mode(url, page, mode):
    manifest = json.loads(page.request.get(f"{url}{mode}/manifest.json").text())
    assert manifest["search"]["content"] == mode
    page.goto(f"{url}{mode}/n/recipes/focaccia/")
    page.keyboard.press("/")

    def finds(query, *titles):
        page.locator(".search input").fill(query)
        expect(page.locator(".search b")).to_have_text(list(titles))
        expect(page.get_by_role("status")).to_contain_text(f"{len(titles) or 'No'} note")

    finds("tag:sourdough type:recipe", "Country loaf", "Focaccia")
    finds("failures")
    finds("path:technique START", "Starter")
    if mode == "none":
        finds("rosemary")
    else:
        finds("rosem dimple", "Focaccia")
        finds("rosemary wobbles")
        finds("𠮷野 constructor", "<img src=x> odd")
        expect(page.locator(".search mark")).to_have_text(["constructor", "𠮷野"])
    finds("tag:easy", "Focaccia")
    finds("ünï", "<img src=x> odd")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("<img src=x> odd")


def test_a_tag_opens_a_search_and_arrows_move_through_it(url, page):
    page.goto(f"{url}n/recipes/focaccia/")
    page.get_by_role("button", name="#sourdough").click()
    expect(page.locator(".search b")).to_have_count(3)
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{url}n/technique/starter/")


def test_a_note_in_the_graph_opens_its_page(url, page):
    page.goto(f"{url}single/graph/")
    expect(page.locator("canvas")).to_have_attribute("width", re.compile(r"\d+"))
    page.locator("canvas").click()
    expect(page).to_have_url(f"{url}single/n/only/")


def test_a_long_tree_shows_the_current_note(url, page):
    page.goto(f"{url}shards/n/bulk/129/")
    expect(page.locator(".tree .current")).to_be_in_viewport()


def test_pages_read_on_a_phone_without_javascript(url, browser):
    phone = {"width": 360, "height": 700}
    with browser.new_page(java_script_enabled=False, viewport=phone) as page:
        page.goto(url)
        expect(page.locator(".find")).to_be_hidden()
        page.locator(".tree").get_by_role("link", name="Country loaf").click()
        expect(page.locator(".cards b")).to_have_text(["Starter", "Focaccia", "Bread notes"])
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]


def test_the_not_found_page_is_styled_at_any_depth(url, page):
    assert page.goto(f"{url}n/no/such/note/").status == 404
    expect(page.locator("body")).to_have_css("display", "grid")
