"""Real builds, made with their tools' default settings, in a real browser."""

import gzip
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import Error

from tests.support.needs import need
from tests.support.processes import sitegate
from tests.support.sites import write_folder

SPA = Path(__file__).parents[1] / "examples/spa"
VITE = SPA / "node_modules/.bin/vite"
OWN = re.compile(r"http://[^/]+\.localhost:\d+/")


@pytest.fixture
def publish(serve):
    """Publishes a folder, and returns the address of the site's own origin."""
    # As under a real site domain, the browser then takes all sites for parts of one.
    data = serve("--site-domain", "sites.localhost").data

    def run(folder, slug, *arguments):
        done = sitegate("publish", folder, "--slug", slug, "--data", data, *arguments)
        assert done.returncode == 0, done.stderr
        return OWN.search(done.stdout + done.stderr)[0]

    return run


@pytest.fixture(scope="module")
def build_spa(tmp_path_factory):
    need(VITE.exists(), "Vite: run `npm install` in examples/spa")

    @cache
    def build(heading="Spring tides"):
        project = tmp_path_factory.mktemp("build") / "spa"
        shutil.copytree(SPA, project, ignore=shutil.ignore_patterns("node_modules", "dist"))
        (project / "src/chart.js").write_text(f'export const heading = "{heading}";')
        subprocess.run([VITE, "build"], cwd=project, check=True, capture_output=True)
        return project / "dist"

    return build


@pytest.fixture
def failures():
    return []


@pytest.fixture
def page(browser, failures):
    with browser.new_context() as context:
        page = context.new_page()
        page.route(lambda url: not OWN.match(url), lambda route: route.abort())  # a theme's CDN
        page.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
        page.on("requestfailed", lambda request: _broke(request) and failures.append(request.url))
        yield page


def _broke(request):
    return OWN.match(request.url) and request.failure != "net::ERR_ABORTED"  # by moving on


def shows(page, heading):
    page.get_by_role("heading", name=heading, exact=True).first.wait_for()


def test_a_vite_app_works_with_deep_links_and_reloads(publish, build_spa, page, failures):
    url = publish(build_spa(), "tides")
    page.on("pageerror", failures.append)
    page.goto(f"{url}harbours/dover?day=1")
    assert page.url == f"{url}ports/dover?day=1"
    shows(page, "Tides at dover")
    page.get_by_role("link", name="Chart").click()
    shows(page, "Spring tides")
    page.reload()
    shows(page, "Spring tides")
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "640px"
    assert failures == []


@pytest.mark.parametrize("options", [[], ["--keep-assets", "assets/*"]], ids=["default", "kept"])
def test_an_open_tab_still_loads_its_chunk(publish, build_spa, page, failures, options):
    page.goto(publish(build_spa(), "tides"))
    publish(build_spa("Neap tides"), "tides", *options)
    page.get_by_role("link", name="Chart").click()
    shows(page, "Spring tides")
    page.reload()
    shows(page, "Neap tides")
    assert failures == []


def test_a_chunk_that_no_build_had_is_a_404_and_not_the_shell(publish, build_spa, page):
    page.goto(publish(build_spa(), "tides"))
    with page.expect_response("**/assets/chart-*.js") as chunk:
        page.evaluate("import('/assets/chart-Bx7f3kQz.js').catch(() => {})")
    assert chunk.value.status == 404
    assert chunk.value.headers["cache-control"] == "public, max-age=60"


def test_a_mkdocs_site_works_with_deep_links_and_search(publish, tmp_path, page, failures):
    project = {
        "mkdocs.yml": b"site_name: Tides",
        "docs/index.md": b"# Welcome\n\nRead about [the moon](causes/moon.md).",
        "docs/causes/moon.md": b"# The moon\n\nA syzygy makes a spring tide. [Back](../index.md)",
    }
    folder = write_folder(tmp_path / "manual", project)
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-q"], cwd=folder, check=True)
    url = publish(folder / "site", "manual")
    page.goto(f"{url}causes/moon")
    page.reload()
    assert page.url == f"{url}causes/moon/"
    page.get_by_role("link", name="Back").click()
    shows(page, "Welcome")
    page.goto(f"{url}?q=syzygy")  # the theme opens its search for this
    page.locator("#mkdocs-search-results").get_by_role("link", name="The moon").first.click()
    page.wait_for_url(f"{url}causes/moon/*")
    assert failures == []

    assert page.goto(f"{url}no/such/page").status == 404
    shows(page, "404")  # the site's own page, whose links start at the root
    assert failures == [f"{url}no/such/page"]


def test_two_sites_cannot_read_each_others_storage(publish, tmp_path, page):
    folder = write_folder(tmp_path / "site", {"index.html": b"<h1>Hello</h1>"})
    first, second = publish(folder, "first"), publish(folder, "second")
    page.goto(first)
    page.evaluate("localStorage.secret = 'mine'")
    page.goto(second)
    assert page.evaluate("localStorage.length") == 0
    page.goto(first)
    assert page.evaluate("localStorage.secret") == "mine"


def test_a_picture_cannot_send_its_visitor_elsewhere_but_its_links_work(publish, tmp_path, page):
    picture = b"""<svg xmlns="http://www.w3.org/2000/svg"><foreignObject>
    <meta xmlns="http://www.w3.org/1999/xhtml" http-equiv="refresh" content="0; url=sent.html"/>
    </foreignObject><a href="index.html"><rect width="99" height="99"/></a></svg>"""
    files = {"a.svg": picture, "index.html": b"<h1>Linked</h1>", "sent.html": b"<h1>Sent</h1>"}
    own_url = publish(write_folder(tmp_path / "site", files), "picture")
    url = re.sub(r"picture--(\w+)\.(.*)", r"shared.\2p/\1/picture/", own_url)
    page.goto(f"{url}a.svg", wait_until="networkidle")
    assert page.url == f"{url}a.svg"
    page.mouse.click(50, 50)
    shows(page, "Linked")


def test_a_vite_app_is_previewed_promoted_and_rolled_back_under_open_tabs(
    publish, build_spa, tmp_path, page, failures
):
    def run(*arguments):
        done = sitegate(*arguments, "--data", tmp_path / "data")
        assert done.returncode == 0, done.stderr

    def tab_at(url):
        tab = page.context.new_page()
        tab.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
        tab.on("pageerror", lambda error: failures.append(error))
        tab.goto(url)
        return tab

    def charts(tab, heading):
        """The chart is a chunk that a tab loads only now."""
        tab.get_by_role("link", name="Chart").click()
        shows(tab, heading)
        assert tab.evaluate("getComputedStyle(document.body).maxWidth") == "640px"

    live = publish(build_spa(), "tides")
    from_before = tab_at(live)
    preview = publish(build_spa("Neap tides"), "tides", "--preview", "pr-1")
    assert preview != live
    charts(tab_at(f"{preview}ports/dover"), "Neap tides")

    run("promote", "tides", "pr-1")
    # Each new tab is at a path of its own, because a browser may keep a page for a minute.
    promoted = tab_at(f"{live}ports/calais")
    charts(from_before, "Spring tides")
    run("rollback", "tides")
    charts(promoted, "Neap tides")
    charts(tab_at(f"{live}ports/ostend"), "Spring tides")
    assert failures == []


def test_a_private_site_opens_with_its_password_and_no_other_site_can_embed_it(
    publish, tmp_path, page
):
    files = {"index.html": b'<h1></h1><script src="a.js"></script>'}
    files["a.js"] = b"document.querySelector('h1').textContent = 'Secret'"
    private = publish(write_folder(tmp_path / "private", files), "private")
    other = publish(write_folder(tmp_path / "other", {"index.html": b"<h1>Other</h1>"}), "other")
    arguments = ("private", "--password-stdin", "--data", tmp_path / "data")
    assert sitegate("protect", *arguments, stdin="öpen sesame").returncode == 0
    credentials = {"username": "me", "password": "öpen sesame"}
    tab = page.context.browser.new_context(http_credentials=credentials).new_page()

    def under_p(url):
        return re.sub(r"(\w+)--(\w+)\.(.*)", r"\3p/\2/\1/", url)

    tab.goto(under_p(private))
    shows(tab, "Secret")
    assert tab.url == private
    tab.goto(under_p(other))
    for root in (private, under_p(private)):
        with pytest.raises(Error, match="Failed to load script"):
            tab.add_script_tag(url=f"{root}a.js")
    shows(tab, "Other")


def test_a_build_for_a_base_path_works_once_it_has_the_rule_that_it_is_told(
    serve, tmp_path, page, failures
):
    need(VITE.exists(), "Vite: run `npm install` in examples/spa")
    script = b"document.body.innerHTML = '<h1>Handbook</h1>'"
    files = {"index.html": b'<script type="module" src="/main.js"></script>', "main.js": script}
    project = write_folder(tmp_path / "handbook", files)
    subprocess.run(
        [VITE, "build", "--base=/handbook/"], cwd=project, check=True, capture_output=True
    )
    command = ("publish", project / "dist", "--data", serve().data)
    (project / "dist/_redirects").write_text(re.search("`(.+)`", sitegate(*command).stderr)[1])
    done = sitegate(*command)
    assert (done.stdout.endswith("/handbook/\n"), "warning" in done.stderr) == (True, False)
    page.goto(done.stdout.strip())
    shows(page, "Handbook")
    assert failures == []


def test_a_compressed_svg_is_an_image(publish, tmp_path, page):
    svg = gzip.compress(b'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>')
    files = {"index.html": b'<img src="a.svgz"><img src="B.SVGZ">', "a.svgz": svg, "B.SVGZ": svg}
    page.goto(publish(write_folder(tmp_path / "site", files), "site"))
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [7, 7]
