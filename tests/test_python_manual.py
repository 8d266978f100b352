"""A real site: Debian's build of the Python manual."""

from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.support.browser import chromium
from tests.support.needs import need

MANUAL = Path("/usr/share/doc/python3.11/html")


@pytest.fixture
def url(serve):
    need(MANUAL.is_dir(), "Debian's python3.11-doc")
    return serve(MANUAL, "--follow-links", "--include-hidden", ".buildinfo").site_url()


def test_every_file_comes_back_byte_for_byte(url):
    files = [path for path in MANUAL.rglob("*") if path.is_file()]
    assert len(files) > 1000
    with httpx.Client(base_url=url) as http:
        for file in files:
            for encoding in ("identity", "br"):
                path = quote(str(file.relative_to(MANUAL)))
                reply = http.get(path, headers={"accept-encoding": encoding})
                assert reply.content == file.read_bytes(), path


def test_links_and_search_work_in_a_browser(url):
    with chromium() as browser:
        page, problems = browser.new_page(), []
        page.on("pageerror", problems.append)
        page.on("response", lambda reply: reply.status >= 400 and problems.append(reply.url))
        page.goto(url.rstrip("/"))
        page.get_by_role("link", name="Tutorial").click()
        page.get_by_role("link", name="5. Data Structures").first.click()
        page.wait_for_url(f"{url}tutorial/datastructures.html")
        search = page.locator("input[name=q]:visible").first
        search.fill("namedtuple")
        search.press("Enter")
        page.get_by_role("link", name="collections.namedtuple").first.click()
        page.wait_for_url(f"{url}library/collections.html*")
        assert "Container datatypes" in page.locator("h1").inner_text()
        # Search asks for this page, which Debian ships only compressed.
        assert set(problems) <= {f"{url}whatsnew/changelog.html"}
