import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.render.content import parse_content
from gateway.render.decoration.page import Decoration
from gateway.render.document.site import render_document
from gateway.render.errors import RenderError
from gateway.site.artifact import file_of
from tests.render.contents import block, document, example, files_of, page, style_class


def home(*children, **members):
    return files_of(document(page("/", *children), **members))["index.html"].decode()


def test_each_page_is_a_folders_index():
    rendered = render_document(parse_content(example()))
    files = [file_of(path, body) for path, body in rendered.files.items()]
    assert [(file.path, file.content_type.partition(";")[0]) for file in files] == [
        ("404.html", "text/html"),
        ("index.html", "text/html"),
        ("prices/index.html", "text/html"),
        ("site.css", "text/css"),
    ]
    assert rendered.issues == []


def test_the_order_of_members_does_not_change_the_bytes():
    content = example()
    assert files_of(content) == files_of(
        content | {"theme": dict(reversed(content["theme"].items()))}
    )


@pytest.mark.parametrize(
    ("written", "href"),
    [
        ("/", "../../"),
        ("/café", "../../caf%C3%A9/"),
        ("café/?a=1#b", "../../caf%C3%A9/?a=1#b"),
        ("../../../a/b", "../../a/b/"),
        ("#top", "#top"),
        ("https://example.com/a", "https://example.com/a"),
    ],
)
def test_links_are_relative_in_navigation_and_in_markdown(written, href):
    deep = page("/a/b", block("text", body=f"[Go]({written})"))
    content = document(page("/cafe\u0301"), deep, navigation=[{"label": "Go", "href": written}])
    html = files_of(content)["a/b/index.html"].decode()
    assert re.findall(r'<a href="([^"]*)"', html) == [href, href]
    assert '<link rel="stylesheet" href="../../site.css">' in html


def test_seo_describes_the_home_page_and_gives_each_page_its_address():
    seo = {"metaTitle": "Best", "metaDescription": "Buy", "canonicalUrl": "https://example.com/s"}
    pages = page("/"), page("/a", title="A", description="About A")
    files = files_of(document(*pages, seo=seo, siteTitle="Shop"))
    for path, expected in {
        "index.html": ("<title>Best<", 'content="Buy"', 'href="https://example.com/s/"'),
        "a/index.html": ("<title>A · Shop<", '"About A"', 'href="https://example.com/s/a/"'),
    }.items():
        assert [part for part in expected if part not in files[path].decode()] == []


@pytest.mark.parametrize(
    ("first", "heading"),
    [
        (block("hero", title="Hero"), "Hero"),
        (block("text", body="# Own"), "Own"),
        (block("text", body="Plain"), "A page"),
    ],
)
def test_a_page_has_one_main_heading(first, heading):
    html = home(first, block("hero", "second", title="Later"))
    assert re.findall(r"<h1[^>]*>(.*)</h1>", html) == [heading]


def test_two_texts_on_a_page_share_no_anchor():
    text = "## Notes\n\na[^1]\n\n[^1]: b"
    html = home(block("text", "notes", body=text), block("text", "more", body=text))
    ids = re.findall(r' id="([^"]*)"', html)
    assert len(ids) == len(set(ids)) == 8
    assert set(re.findall(r'href="#([^"]*)"', html)) < set(ids)


def test_an_unknown_block_is_an_error_and_an_empty_one_a_warning():
    blocks = block("gallery", "photos", body=[1]), block("text", markdown="misnamed")
    unknown, empty = render_document(parse_content(document(page("/", *blocks)))).issues
    assert (unknown.id, unknown.severity, empty.id) == (
        "unknown_block_kind",
        "error",
        "empty_block",
    )
    assert unknown.detail.startswith("The block 'photos' of the page / is a 'gallery'.")


def test_markdown_past_its_limits_is_refused_by_block():
    with pytest.raises(RenderError, match="The block 'deep' of the page / has lists or quotes"):
        home(block("text", "deep", body=">" * 100 + "a"))


def test_many_small_tables_cannot_pad_a_document_without_end():
    table = "|a" * 30 + "\n" + "|-" * 30 + "\n" + "a\n" * 40
    with pytest.raises(RenderError, match="takes the document over its limit"):
        home(*(block("text", f"t{n}", body=table) for n in range(60)))


class Inert(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "iframe", "svg", "base")
        for name, value in attributes:
            assert not name.startswith("on")
            if name == "href":
                assert re.match(r"\.\.?/|[#?]|https?://|mailto:|tel:", value)


ATTEMPTS = [
    *("<script>a()</script>", "</style><script>", "</title><img src=x onerror=a()>", "<svg>"),
    *('" onfocus="a()', "' onfocus='a()", "javascript:a()", "javascript%3Aa()", "https://a/"),
    *("[a](javascript:a())", "![a](data:text/html,a)", "<javascript:a()>", "[[javascript:a()]]"),
    *("[a](java&#9;script:a())", "\n```<svg>\n", "a[^1]\n\n[^1]: b\n", "a", "/", "#", " "),
]
PLACES = [
    lambda text: document(page("/", title=text, description=text), siteTitle=text),
    lambda text: document(page("/", block("text", text, title=text, body=text))),
    lambda text: document(page("/", block("hero", title=text, body=text))),
    lambda text: document(page(text)),
    lambda text: document(page("/"), navigation=[{"label": text, "href": text}]),
    lambda text: document(page("/"), footerNavigation=[{"label": text, "href": "/"}]),
    lambda text: document(page("/"), seo={"canonicalUrl": "https://a/" + text}),
    lambda text: document(page("/"), theme={"bodyFont": text}),
    lambda text: document(page("/"), language=text),
    lambda text: document(page("/"), styleClasses=[style_class(text)]),
    lambda text: document(page("/"), styleClasses=[style_class(color=text)]),
]


@given(st.lists(st.sampled_from(ATTEMPTS), min_size=1, max_size=3).map("".join))
def test_no_content_without_snippets_yields_script(text):
    for place in PLACES:
        try:
            content = parse_content(place(text))
        except RenderError:
            continue
        for path, body in render_document(content).files.items():
            if path.endswith(".html"):
                html = Decoration(content).apply(path, body, own=True)[0].decode()
                assert "default-src 'self';" in html
                Inert().feed(html)


def test_an_unclear_comment_is_refused_by_block():
    with pytest.raises(RenderError, match="The block 'odd' of the page / has an odd number of %%"):
        home(block("text", "odd", body="a %% b"))
