"""What note-taking apps write, and the HTML that a note may and may not bring."""

import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.render.errors import RenderError
from tests.render.markdown.vaults import prose, record, render


def site_of(text):
    return render({"a.md": f"---\ntitle: A\n---\n{text}", "b.md": "", "p.png": ""})


def html(text):
    return prose(site_of(text), "a").replace("\n", "")


def link(address):
    return f'<a href="{address}" rel="noreferrer">{address}</a>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "> [!warning]- Hot *oven*\n> Mind it.",
            '<details class="callout" data-callout="warning"><summary class="callout-title">'
            "Hot <em>oven</em></summary><p>Mind it.</p></details>",
        ),
        (
            "> [!TIP]\n> > [!faq]+ Why",
            '<div class="callout" data-callout="tip"><div class="callout-title">Tip</div>'
            '<details class="callout" data-callout="faq" open="">'
            '<summary class="callout-title">Why</summary></details></div>',
        ),
        ("> a\n>\n> [!tip]", "<blockquote><p>a</p><p>[!tip]</p></blockquote>"),
        ("==a *b*== c == d === e", "<p><mark>a <em>b</em></mark> c == d === e</p>"),
        ("See https://example.org/a_b_c.", f"<p>See {link('https://example.org/a_b_c')}.</p>"),
        ("请看https://example.org/a。好", f"<p>请看{link('https://example.org/a')}。好</p>"),
        ("notes.md and example.org", "<p>notes.md and example.org</p>"),
        ("[tel:+15550100](tel:+15550100)", f"<p>{link('tel:+15550100')}</p>"),
        ("a #b/c #12 d#e `#f`", '<p>a <span class="tag">#b/c</span> #12 d#e <code>#f</code></p>'),
        ("请看**[[b]]**。", '<p>请看<strong><a href="../../n/b/">b</a></strong>。</p>'),
        ("これは**「強調」**です", "<p>これは<strong>「強調」</strong>です</p>"),
        ("Text ^id\n\n[[#^id|t]]", '<p id="^id">Text</p><p><a href="#%5Eid">t</a></p>'),
        ("- a ^one\n- b", '<ul><li id="^one">a</li><li>b</li></ul>'),
        ("> a\n\n^quote", '<blockquote id="^quote"><p>a</p></blockquote>'),
        ("2^10", "<p>2^10</p>"),
        ("$5 or $6", "<p>$5 or $6</p>"),
        ("$x^$", '<p><code class="formula">x^</code></p>'),
        ("```nonsense\n<a>\n```", '<pre><code class="language-nonsense">&lt;a&gt;</code></pre>'),
        ("a<br>b <kbd>C</kbd>", "<p>a<br>b <kbd>C</kbd></p>"),
        (
            "<details><summary>A</summary>\n\n*b*\n\n</details>",
            "<details><summary>A</summary><p><em>b</em></p></details>",
        ),
        ("<div hidden>\n\na\n\n</div>", '<div hidden=""><p>a</p></div>'),
        ("<ul><li>a<li>b</ul>", "<ul><li>a</li><li>b</li></ul>"),
        ("<pre>\n *a*\n</pre>", "<pre> *a*</pre>"),
        ("Vec<T> and <name>", "<p>Vec&lt;T&gt; and &lt;name&gt;</p>"),
        ("a<template>b</template>", "<p>a</p>"),
        ("a <script> tag\n\nb", "<p>a &lt;script&gt; tag</p><p>b</p>"),
        ("<style>\np {}\n</style>\n\na<script>b</script>", "<p>a</p>"),
        ("a <b>b\n\nc </div>", "<p>a <b>b</b></p><p>c </p>"),
        ('<p id="site:notes" class="bar" style="top:0" onclick="x">a</p>', "<p>a</p>"),
        ('<iframe src="https://example.org/"></iframe>', link("https://example.org/")),
    ],
)
def test_a_note_is_shown_as_its_author_meant(text, expected):
    assert html(text) == expected


def test_formulas_are_mathml_and_code_is_highlighted():
    assert re.fullmatch(r"<p><math>.*</math></p>", inline := html("$a*b + c*d$"))
    assert re.sub("<.*?>", "", inline) == "a\u2217b+c\u2217d"
    assert '<math display="block"><mfrac>' in html("$$\n\\frac{1}{2}\n$$")
    assert '<span class="code-k">def</span>' in html("```Python title=a\ndef a(): ...\n```")


def test_an_image_in_html_publishes_its_attachment():
    assert html('<img src="p.png" width=9 onerror=x>').startswith('<img src="../../assets/')
    assert len(site_of('<img src="p.png">').assets) == 1


def test_inline_tags_and_the_words_in_html_reach_the_records():
    note = record(site_of("#Bread #bread <td>a</td><td>b</td> $x^2$"), "n/a.json")
    assert (note["tags"], note["text"]) == (["Bread"], "#Bread #bread a b x^2")


@pytest.mark.parametrize(
    "text",
    [
        "<div>" * 20_000,
        "<p>" + "".join(f"<b title={n}>" for n in range(2000)) + "<p>x" * 2000,
        "- $$a\n" * 5000,
        "$\\def\\a{xxxxxxxx}\\def\\b{\\a\\a\\a\\a\\a\\a\\a\\a}" + "\\b" * 500 + "$",
    ],
    ids=["nested", "reopened", "unclosed formulas", "macros"],
)
def test_a_page_stays_in_proportion_to_its_note(text):
    assert len(html(text)) < 5 * len(text)


def test_a_long_link_that_html_would_repeat_is_refused():
    with pytest.raises(RenderError, match="link addresses"):
        html(f'<p><a href="https://example.org/{"a" * 9000}">' + "<p>x" * 9000)


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, attrs))


ACTIVE = {"script", "style", "form", "input", "textarea", "select", "iframe", "frame", "object"}
ACTIVE |= {"embed", "svg", "link", "meta", "base", "template", "noscript"}
PIECES = [
    *(f"<{tag}>" for tag in (*sorted(ACTIVE), "math", "mtext", "table", "pre", "details", "title")),
    *(f"</{tag}>" for tag in ("script", "style", "svg", "math", "a", "div", "p", "main", "pre")),
    *("\n", "\n\n", " ", "<", ">", '"', "'", "`", "$", "$$", "==", "*", "#t", "^a", "^[", "]"),
    *("> [!a]- ", "- [x] ", "# ", "```html\n", "|a|\n|-|\n", "![[b]]", "[[b|", "]]", "![", "[^1]"),
    *("](javascript:x)", "](p.png)", "<a href='jav&#x09;ascript:x'>", "<a href=b>", "<![CDATA["),
    *("<img src=p.png onerror=x>", "<p style=a onclick=x>", "<img src='data:text/html,a'>"),
    *("$\\text{<script>}$", "$\\href{javascript:x}{a}$", "$\\style{a}{b}$", "<video src=p.png>"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


def active_content(site):
    for path in sorted(path for path in site.files if path.endswith(".html")):
        for tag, attributes in Elements(site.files[path].decode()).found:
            if tag in ACTIVE:
                yield path, tag
            for name, value in attributes:
                scheme = re.match(r"([a-z]+):", re.sub(r"\s", "", value or "").lower())
                is_unsafe = scheme and scheme[1] not in ("http", "https", "mailto", "tel")
                if name.startswith(("on", "style")) or (name in ("href", "src") and is_unsafe):
                    yield path, name


def published(a, b):
    members = f"---\ndescription: d\nkey: {json.dumps(a)}\n---\n"
    return render({"a.md": members + a, "b.md": members + b, "p.png": ""}, properties=["key"])


OUR_OWN = list(active_content(published("", "")))


@settings(max_examples=200)
@given(TEXTS, TEXTS)
def test_no_note_brings_active_content(a, b):
    assert list(active_content(published(a, b))) == OUR_OWN
