"""The rendered site in Chromium, served by a real gateway."""

import json
import math
import random
import re
import unicodedata
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.render.markdown.vaults import example, write_site
from tests.support.processes import ServerProcess

ODD = {"Ünï 𠮷.md": "# \\<img src=x> odd\n\nFirst.\n\nThen constructor and 𠮷野家."}
BULK = {"bulk.md": "padding " * 3000}  # This is too long for an inline index.
WORDS = [
    "Crème",
    "brûlée",
    "C++",
    "cello",
    "naïve",
    "ΟΔΌΣ",
    "東京",
    "京都",
    "大学",
    "タワー",
    "한국어",
]
WORDS += ["किताब", "किताबें", "कातिब", "पानी", "हिन्दी"]


def mixed_text(number):
    """Words that are joined as Japanese joins them, so that there are hundreds of terms."""
    draw = random.Random(number)
    words = (draw.choice(WORDS) + draw.choice([" ", "", "", "の", "。", ", "]) for _ in range(8))
    return f"{''.join(words)} #all/many"


MANY = {f"many/design/{n}.md": mixed_text(n) for n in range(120)}
RICH = {
    "rich.md": f"Rich\n\n{'|some words' * 12}\n{'|-' * 12}\n\n![[schedule.svg]]\n\n"
    "- [x] Feed it\n\n> [!warning]- Hot oven\n> Mind it"
}
LONG = "loooooooong" * 9
WIDE = {
    f"{LONG}/wide.md": f"---\ntags: [{LONG}]\n{LONG}: {LONG}\n---\n# {LONG}\n\n#{LONG} `{LONG}`\n\n"
    f"A sum ${'+'.join(['x_1'] * 60)}$\n\n$${'+'.join(['x_1'] * 60)}$$\n\n"
    f"{'|words' * 12}\n{'|-' * 12}\n"
    f"{'| ' * 12}\n\n> [!tip] {LONG}\n\n<img src=https://localhost/a.png width=900 alt={LONG}>",
    "marks.md": r"$\cancel{2}$ $\boxed{2}$ $\color{red}2$"
    "\n\n"
    r"$$\begin{aligned} x &= 2 \\ y + z &= 3 \end{aligned}$$",
    "places.md": "Łódź, København, Đà Nẵng, Straße, Œuvre, Þór, I\u015f\u0131k and \ufb01sh",
}
CROWD = {f"Note {n}.md": f"[[Note {n * 7 % 600}]] [[Note {n // 9}]]" for n in range(600)}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The example vault, with a site for each content mode in a folder of that name."""
    folder = tmp_path_factory.mktemp("reader")
    write_site(folder / "site", example())
    write_site(folder / "site/none", example() | ODD, indexContent=False)
    write_site(folder / "site/inline", example() | ODD | MANY | RICH)
    write_site(folder / "site/shards", example() | ODD | MANY | BULK | WIDE)
    write_site(folder / "site/wide", WIDE, properties=[LONG])
    write_site(folder / "site/crowd", CROWD)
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
    page.goto(f"{url}shards/n/many/design/119/")
    expect(page.locator(".tree .current")).to_be_in_viewport()


def test_pages_read_on_a_phone_without_javascript(url, browser):
    phone = {"width": 360, "height": 700}
    with browser.new_page(java_script_enabled=False, viewport=phone) as page:
        page.goto(url)
        expect(page.locator(".find")).to_be_hidden()
        page.locator(".tree").get_by_role("link", name="Country loaf").click()
        expect(page.locator(".cards b")).to_have_text(["Starter", "Focaccia", "Bread notes"])
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]


def results_of(page, query):
    """Every result's title, once the dialog has answered."""
    page.locator(".search input").fill(query)
    expect(page.locator(".search [role=status]")).to_contain_text("note")
    while page.get_by_role("button", name="Show more").is_visible():
        page.evaluate("document.querySelector('.search button').click()")
    return page.locator(".search b").all_inner_texts()


@pytest.mark.parametrize("mode", ["inline", "shards"])
def test_search_finds_what_a_plain_scan_finds(url, page, mode):
    def plain(text):
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))
        return unicodedata.normalize("NFC", unaccented)

    def occurs(query, text):
        return all(word in plain(text) for word in plain(query).split())

    draw = random.Random(16)
    queries = ["東京", "東京 大学", "creme brulee", "C++", "किताब"]
    for _ in range(60):
        words = draw.sample(WORDS, draw.randint(1, 2))
        queries.append(" ".join(word[draw.randrange(2) :][: draw.randint(2, 9)] for word in words))
    page.goto(f"{url}{mode}/")
    found = page.evaluate(
        """async (queries) => {
            const { search } = await import(new URL("search.js", document.scripts[0].src));
            const answers = await Promise.all(queries.map((query) => search(`path:many ${query}`)));
            return answers.map(({ docs }) => docs.map((doc) => `many/design/${doc.t}.md`).sort());
        }""",
        queries,
    )
    scans = [
        sorted(path for path, text in MANY.items() if occurs(query, text)) for query in queries
    ]
    assert found == scans
    assert all(0 < len(scan) < len(MANY) for scan in scans[:5])


def test_every_result_can_be_reached(url, page):
    page.goto(f"{url}shards/n/many/design/0/")
    page.get_by_role("button", name="#all/many").click()
    expect(page.get_by_role("status")).to_have_text(f"The best 20 of {len(MANY)} notes")
    assert len(set(results_of(page, "path:design tag:all"))) == len(MANY)


def test_an_open_tab_never_mixes_two_versions(page, tmp_path):
    """The files are served from a folder, which changes in the middle of a search."""
    files = {f"{n}.md": f"word{n}x" for n in range(9)} | BULK
    write_site(tmp_path / "1", files)
    write_site(tmp_path / "2", {path: files[path] for path in list(files)[2:]})
    live = tmp_path / "1"

    def answer(route):
        path = urlsplit(route.request.url).path[1:] or "index.html"
        route.fulfill(path=live / path) if (live / path).exists() else route.fulfill(status=404)

    page.route("http://127.0.0.1/**", answer)
    page.goto("http://127.0.0.1/")
    page.keyboard.press("/")
    assert results_of(page, "word3x") == ["3"]
    live = tmp_path / "2"
    assert [results_of(page, f"word{n}x") for n in (7, 0)] == [["7"], []]


def test_enter_waits_for_the_query_that_was_typed(url, page):
    page.goto(f"{url}shards/")
    page.keyboard.press("/")
    assert "Starter" in results_of(page, "starter")
    held = []
    page.route("**/index/c/*", lambda route: held.append(route))
    with page.expect_request("**/index/c/*"):
        page.locator(".search input").fill("rosemary")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Searching…")
    page.unroute("**/index/c/*")  # This lets the held requests go on.
    expect(page).to_have_url(f"{url}shards/n/recipes/focaccia/")


def test_search_and_the_graph_say_when_they_cannot_load(url, page):
    page.route("**/*.json*", lambda route: route.abort())
    page.goto(f"{url}graph/")
    expect(page.locator(".graph")).to_contain_text("could not be loaded")
    page.keyboard.press("/")
    page.keyboard.type("bread")
    expect(page.locator(".search")).to_contain_text("could not be loaded")


RECORD_LABELS = """
    const { fillText, reset } = CanvasRenderingContext2D.prototype;
    Object.assign(CanvasRenderingContext2D.prototype, {
        reset() { window.labels = {}; reset.call(this); },
        fillText(text, x, y) { labels[text] ??= [x, y]; fillText.call(this, text, x, y); },
    });
"""


def drawn_labels(page):
    page.wait_for_function("() => window.labels")
    return page.evaluate("labels")


def test_a_name_in_a_crowded_graph_stays_as_the_mouse_nears_and_opens_its_own_note(url, page):
    page.add_init_script(RECORD_LABELS)
    page.goto(f"{url}crowd/graph/")
    labels, box = drawn_labels(page), page.locator("canvas").bounding_box()
    for name, (x, y) in random.Random(15).sample(sorted(labels.items()), 9):
        page.mouse.move(box["x"] + x - 16, box["y"] + y - 36)
        for step in range(8, -1, -1):
            page.mouse.move(box["x"] + x - 2 * step, box["y"] + y - 4 - 4 * step)
            assert labels.items() <= drawn_labels(page).items(), name
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("h1")).to_have_text(name)


def test_a_pinch_zooms_the_graph(url, browser):
    with browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True) as page:
        page.add_init_script(RECORD_LABELS)
        page.goto(f"{url}graph/")
        before, box = drawn_labels(page), page.locator("canvas").bounding_box()
        touch = page.context.new_cdp_session(page)
        for kind, spread in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
            points = [{"x": 195 + side * spread, "y": box["y"] + 200} for side in (-1, 1)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        after = drawn_labels(page)
        a, b, *_ = before
        assert math.dist(after[a], after[b]) > 2 * math.dist(before[a], before[b])
        assert page.url == f"{url}graph/"


def test_a_rich_note_is_readable_on_a_dark_phone(url, browser):
    with browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        page.goto(f"{url}inline/n/rich/")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("table").evaluate("table => table.scrollWidth") > 12 * 80
        expect(page.locator(".prose img")).to_have_css("background-color", "rgb(228, 226, 220)")
        expect(page.get_by_role("checkbox", name="Feed it")).to_be_checked()
        expect(page.get_by_text("Mind it")).to_be_hidden()
        page.get_by_text("Hot oven").first.click()
        expect(page.get_by_text("Mind it")).to_be_visible()


def test_nothing_widens_a_phones_page_and_a_table_shows_that_it_scrolls(url, browser):
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.route("https://localhost/**", lambda route: route.abort())
        for path in ("", "graph/", f"n/{LONG}/wide/"):
            page.goto(f"{url}wide/{path}")
            assert page.evaluate("document.documentElement.scrollWidth") == 390, path

        def right_edge():
            row = page.locator("td").first.bounding_box()
            clip = {"x": 362, "y": row["y"] + 4, "width": 8, "height": 4}
            return page.screenshot(clip=clip)

        page.locator("table").scroll_into_view_if_needed()
        with_more = right_edge()
        page.locator("table").evaluate("table => table.scrollLeft = table.scrollWidth")
        assert right_edge() != with_more


def test_a_formula_has_its_strokes_colours_and_columns(url, page):
    page.goto(f"{url}wide/n/marks/")
    cancelled, boxed, red = page.locator("p math > *").all()
    expect(cancelled).to_have_css("background-image", re.compile("gradient"))
    expect(boxed).to_have_css("border-top-width", "1px")
    expect(red.locator("mn")).to_have_css("color", "rgb(255, 0, 0)")
    first, second = (sign.bounding_box() for sign in page.locator("mo", has_text="=").all())
    assert (first["x"] == second["x"], first["y"] < second["y"]) == (True, True)


@pytest.mark.parametrize("mode", ["wide", "shards"])
def test_plain_letters_find_those_that_no_accent_explains(url, page, mode):
    page.goto(f"{url}{mode}/")
    page.keyboard.press("/")
    assert results_of(page, "lodz kobenhavn da strasse oeuvre thor isik fish") == ["places"]
    expect(page.locator(".search mark").first).to_have_text("Łódź")
    assert results_of(page, "STRAẞE Łódź") == ["places"]


def test_typing_goes_on_after_an_arrow_and_a_filter_may_have_a_space(url, page):
    page.goto(url)
    page.keyboard.press("/")
    page.keyboard.type("tag: ")
    expect(page.get_by_role("status")).to_contain_text("Narrow a search")
    page.keyboard.type("easy")
    expect(page.locator(".search b")).to_have_text(["Focaccia"])
    for key in ("Backspace", "x"):
        page.keyboard.press("ArrowDown")
        page.keyboard.press(key)
    expect(page.locator(".search input")).to_have_value("tag: easx")
    expect(page.get_by_role("status")).to_contain_text("No notes match. A filter takes a whole")
