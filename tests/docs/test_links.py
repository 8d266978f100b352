"""Links between the manual's pages, as GitHub resolves them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = sorted(ROOT.glob("docs/**/*.md"))
# The notes under examples/ are left out, because they link by a vault's rules.
PAGES = [*ROOT.glob("*.md"), *DOCS, *ROOT.glob("examples/**/README.md")]
PAGES = [page for page in PAGES if "node_modules" not in page.parts]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """The relative links and images on a page, each as the file that it names and an anchor."""
    for block in tokens(page):
        for token in block.children or ():
            if address := token.attrs.get("href") or token.attrs.get("src"):
                url = urlsplit(address)
                if not url.scheme:
                    file = (page.parent / unquote(url.path)).resolve() if url.path else page
                    yield file, unquote(url.fragment)


def anchors(page):
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(token.content for token in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    return [
        f"{page.name} links to {file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_every_link_leads_somewhere():
    assert [problem for page in PAGES for problem in broken_links(page)] == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in DOCS if page.resolve() not in linked] == []


def test_every_file_that_a_page_names_exists():
    named = re.compile(r"`((?:gateway|signer|tests|deploy|examples)/[\w./-]+|\w+/test_\w+\.py)`")
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]
    names = {name for page in pages for name in named.findall(page.read_text())}
    assert "publishing/test_fault_sweep.py" in names
    assert {n for n in names if not ((ROOT / n).exists() or (ROOT / "tests" / n).exists())} == set()


def test_missing_files_and_anchors_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `_headers` file, again\n\n```sh\n# comment\n```\n\n"
        "[fine](a.md#the-_headers-file-again) [code](#comment) ![image](b.svg)\n\n"
        "| Cell |\n|---|\n| [table](c.md) |\n"
    )
    found = [problem.rpartition(" ")[2] for problem in broken_links(page)]
    assert found == ["a.md#comment", "b.svg#", "c.md#"]
