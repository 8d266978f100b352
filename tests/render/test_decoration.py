import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.render.templates import STRICT_POLICY
from tests.render.contents import SLOTS, decoration, document, files_of, snippet, style_class

MARKS = {
    b"[H]": b"<script>h</script>",
    b"[S]": b"<script>s</script>",
    b"[E]": b"<script>e</script>",
}
EVERY_SLOT = decoration(*(snippet(code, slot) for code, slot in zip("hse", SLOTS, strict=True)))
STYLE_ONLY = decoration(styles=[style_class(color="red")])


def ids(issues):
    return [issue.id for issue in issues]


@pytest.mark.parametrize(
    "marked",
    [
        b"<!doctype html><html><head><title>a</title>[H]</head><body>[S]a[E]</body></html>",
        b"\xef\xbb\xbf<HTML>\r\n<HEAD>\r\n[H]</HEAD >\r\n<BODY id=a>[S]\xe9[E]</BODY\r\n>\r\n",
        b"<!doctype html><meta charset=utf-8><title>a</title>[H][B][S]<p>a[E]",
        b"<!doctype html><html lang=en>[H]<body>[S]<header>a</header>[E]</html>",
        b"[H][B][S]Hello[E]",
        b"\xef\xbb\xbf[H][B][S][E]",
        b"<head>[H]</head>[B][S][E]</html>",
        b"<!-- <head></head><body> --><!--><title></head></title>[H]<body>[S][E]</body>",
        b"[H]<body title='>'>[S]<a title=\"</body>\" b=c'd>[E]</body><!-- </body> -->",
        b"[H]<body>[S]<textarea></body></textarea><script>'</body>'</script>[E]",
        b"<script><!-- '<script></script></head>' --></script>[H]<body>[S][E]",
        b"<template><p><template></template></head></template>[H]<body>[S][E]",
        b"<noscript><img src=a></noscript>[H]</head><body>[S]1 < 2[E]",
        b"[H]<body>[S]<svg><title/><style/></svg></body>more[E]</body><script>",
        b"<html><body><meta charset=latin1>[H][S]a[E]",
    ],
)
def test_each_snippet_goes_where_a_browser_sees_its_slot(marked):
    page = expected = marked
    for mark, addition in (MARKS | {b"[B]": b"<body>"}).items():
        page, expected = page.replace(mark, b""), expected.replace(mark, addition)
    assert EVERY_SLOT.apply("index.html", page, own=False) == (expected, [])


PIECES = [
    *(b"<%s>" % name for name in b"html head BODY p script title template svg frameset".split()),
    *(b"</%s>" % name for name in b"html head body script title template svg".split()),
    *(b"<!--", b"-->", b"<a b='", b"'", b">", b"<", b"\r\n", b"\xff", b"<meta charset=x>"),
]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_removing_what_was_put_in_gives_the_page_back(page):
    decorated, issues = EVERY_SLOT.apply("index.html", page, own=False)
    assert sum(map(decorated.count, MARKS.values())) + len(issues) == 3
    for addition in (*MARKS.values(), b"<body>"):
        decorated = decorated.replace(addition, b"", 1)
    assert decorated == page


def test_disabled_snippets_add_nothing():
    idle = decoration(snippet("<script>", enabled=False))
    assert idle.is_empty
    assert not STYLE_ONLY.is_empty
    assert idle.apply("index.html", b"<p>", own=False) == (b"<p>", [])


def test_markup_goes_in_as_written_after_the_styles():
    both = decoration(snippet("\n<meta name=é>"), styles=[style_class(borderRadius=24)])
    page, _ = both.apply("a.html", b"<meta charset=UTF-8>", own=False)
    assert page.decode() == (
        "<meta charset=UTF-8><style>.card { border-radius: 24px; }</style>\n<meta name=é>"
    )


@pytest.mark.parametrize(
    ("page", "unplaced"),
    [
        (b"<body><!-- never closed", 1),
        (b"<body><plaintext></plaintext></body>", 1),
        (b"<body><template></body>", 1),
        (b"<head><script>", 2),
        (b"<frameset><frame src=a></frameset>", 2),
        ("<body>".encode("utf-16"), 3),
    ],
)
def test_a_snippet_with_no_place_is_an_error(page, unplaced):
    _, issues = EVERY_SLOT.apply("a.html", page, own=False)
    assert ids(issues) == ["snippet_not_placed"] * unplaced
    assert issues[-1].severity == "error"
    assert issues[-1].detail.startswith("a.html has no body-end slot for the snippet 'body-end'")


@pytest.mark.parametrize("code", ["<script src=a />", "<!-- a", "<p title='", "<template>"])
def test_a_snippet_that_would_swallow_the_page_is_an_error(code):
    broken = decoration(snippet(code))
    page, issues = broken.apply("a.html", b"<body>", own=False)
    assert (broken.is_empty, page, ids(issues)) == (False, b"<body>", ["snippet_not_placed"])


@pytest.mark.parametrize(
    ("path", "page", "found"),
    [
        ("google1a2b.html", b"google-site-verification: google1a2b.html", []),
        ("yandex_1a2b.html", b"<html><body>Verification: 1a2b</body></html>", []),
        ("parts/menu.html", b"<style></style><ul><li>a</ul>", ["page_not_decorated"]),
        ("a.xhtml", b"<html><body/></html>", ["page_not_decorated"]),
    ],
)
def test_files_that_are_not_html_pages_keep_their_bytes(path, page, found):
    decorated, issues = EVERY_SLOT.apply(path, page, own=False)
    assert (decorated, ids(issues)) == (page, found)


def test_a_page_with_stray_text_first_is_not_a_fragment():
    page, issues = STYLE_ONLY.apply("a.html", b"Notice<html><body>", own=False)
    assert (page.startswith(b"<style>"), issues) == (True, [])


def test_a_prebuilt_pages_policy_is_left_alone_with_a_warning():
    meta = b"<META content=\"default-src 'self'\" HTTP-EQUIV=content-security-policy>"
    page, issues = EVERY_SLOT.apply("a.html", meta, own=False)
    assert page.startswith(meta)
    assert [(issue.id, issue.severity) for issue in issues] == [("page_has_policy", "warning")]


def test_styles_alone_allow_no_script_on_our_pages():
    page, _ = STYLE_ONLY.apply("404.html", files_of(document())["404.html"], own=True)
    assert f"content=\"{STRICT_POLICY}; style-src 'self' 'sha256-".encode() in page
    assert page.count(b"'sha256-") == 2
    assert b"unsafe" not in page
