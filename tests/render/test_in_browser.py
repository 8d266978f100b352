"""Decorated pages in Chromium. The test answers every request, so none leaves the browser."""

from urllib.parse import unquote

import pytest

from gateway.site.content_types import content_type_of, media_type
from tests.render.contents import SLOTS, decoration, example, files_of, snippet, style_class
from tests.render.markdown import vaults

SITE = "http://localhost:8001/p/0123abcd/site/"
VENDOR = "http://localhost:8002/"
VENDORS_FILES = {
    "tag.js": b"""
        const more = document.createElement("script");
        more.textContent = `fetch("%scollect").then(() => { window.sent = eval("1") })`;
        document.head.append(more);"""
    % VENDOR.encode(),
    "collect": b"",
}
TEXT = "é 𠮷 <!-- <script> </script> </SCRIPT >"
PROBE = """(window.ran ??= []).push([
    document.currentScript.parentNode.localName, !!document.querySelector(".card"), "%s"
]) // a comment to the end of the line"""
PROBES = [snippet(PROBE % TEXT, slot) for slot in SLOTS]
RAN = [["head", False, TEXT], ["body", False, TEXT], ["body", True, TEXT]]
CARD = b"<div class=card>a</div>"


@pytest.fixture
def visit(page):
    def answer(route, files):
        path = unquote(route.request.url.removeprefix(SITE).removeprefix(VENDOR))
        path += "index.html" if path.endswith("/") or not path else ""
        route.fulfill(
            status=200 if path in files else 404,
            body=files.get(path, b""),
            content_type=media_type(content_type_of(path)),  # the page decides its encoding
            headers={"access-control-allow-origin": "*"},
        )

    def visit(files, path, added, own):
        decorated, issues = added.apply(path, files[path], own=own)
        assert issues == []
        page.route("**/*", lambda route: answer(route, files | VENDORS_FILES | {path: decorated}))
        page.goto(SITE + path)
        return page

    return visit


def computed(page, selector, name):
    return page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{name}")


@pytest.mark.parametrize(
    "html",
    [
        b"<!doctype html><meta charset=utf-8><style>.card{border-radius:1px}</style>" + CARD,
        b"\xef\xbb\xbf<!DOCTYPE HTML>\r\n<HTML><HEAD></HEAD>\r\n<BODY>%s</BODY></HTML>" % CARD,
        b"<!doctype html><meta charset=shift_jis><title>\x95\x5c</title><body>" + CARD,
        b"<!doctype html><!-- <head> --><script><!-- '<script></script><body>' \n--></script>"
        b"<body title='</body>'><textarea></body></textarea>%s<!-- </body> -->" % CARD,
    ],
    ids=["minified", "bom", "shift_jis", "decoys"],
)
def test_snippets_run_and_styles_apply_on_odd_prebuilt_pages(visit, html):
    added = decoration(*PROBES, styles=[style_class(borderRadius=24)])
    page = visit({"a.html": html}, "a.html", added, own=False)
    assert page.evaluate("ran") == RAN
    assert page.evaluate("document.compatMode") == "CSS1Compat"
    assert computed(page, ".card", "borderRadius") == "24px"


def test_non_ascii_markup_means_the_same_in_another_encoding(visit):
    markup = """<p title=é>𠮷</p><style>p::after{content:"é a"}</style>
        <script>window.word = "\\é\\\\é"</script>"""
    added = decoration(snippet("//" + "long " * 500), snippet(markup, "body-end"))
    html = b"<head><meta charset=koi8-r></head><b>\xc4\xc1</b>"
    page = visit({"a.html": html}, "a.html", added, own=False)
    after = page.evaluate("getComputedStyle(document.querySelector('p'), '::after').content")
    assert (page.inner_text("b"), page.inner_text("[title=é]"), after) == ("да", "𠮷", '"é a"')
    assert page.evaluate("word") == "é\\é"


OWN_PAGES = pytest.mark.parametrize(
    ("kind", "path", "target"),
    [
        ("vault", "index.html", "prose"),
        ("document", "index.html", "hero"),
        ("document", "prices/index.html", "text"),
        ("document", "404.html", "page-title"),
    ],
)


def own_site(kind):
    return vaults.render({"index.md": "Hello"}).files if kind == "vault" else files_of(example())


@OWN_PAGES
def test_our_policy_lets_snippets_and_what_they_load_run(visit, kind, path, target):
    probes = [snippet(PROBE.replace("card", target) % TEXT, slot) for slot in SLOTS]
    tag = snippet(f'<script async src="{VENDOR}tag.js"></script>', id="tag")
    added = decoration(*probes, tag, styles=[style_class(target, borderRadius=7)])
    page = visit(own_site(kind), path, added, own=True)
    page.wait_for_function("window.sent")
    assert page.evaluate("ran") == RAN
    assert computed(page, f".{target}", "borderRadius") == "7px"


@OWN_PAGES
def test_a_style_class_alone_applies_and_wins_over_the_theme(visit, kind, path, target):
    look = style_class(target, marginTop=3, color="rgb(1, 2, 3)", fontFamily="'Café', serif")
    page = visit(own_site(kind), path, decoration(styles=[look]), own=True)
    assert computed(page, f".{target}", "marginTop") == "3px"
    assert computed(page, f".{target}", "color") == "rgb(1, 2, 3)"


def test_a_document_has_its_theme_and_its_links_work_on_a_phone(visit):
    page = visit(files_of(example()), "index.html", decoration(), own=True)
    page.set_viewport_size({"width": 320, "height": 640})
    assert computed(page, ".hero", "backgroundColor") == "rgb(18, 55, 47)"
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.click("text=See the prices")
    page.wait_for_url(SITE + "prices/")
    assert page.inner_text("[aria-current]") == "Prices"
    page.click("text=Back to the workshop")
    page.wait_for_url(SITE)
