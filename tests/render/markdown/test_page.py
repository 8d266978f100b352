import hashlib
import re

import pytest

from gateway.render.errors import RenderError
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import Asset
from gateway.render.markdown.page import MAX_EMBED_DEPTH
from gateway.render.markdown.text import nfc
from gateway.render.markdown.vault import EMBEDDED_IN_ANY_SITE, MAX_EMBEDDED_IN_PAGE
from tests.render.markdown.vaults import prose, record, render

OTHERS = {
    "index.md": "",
    "top.md": "## What's new\n\nText ^quote\n\n## What's new",
    "C.md": "",
    "C#.md": "",
    "dir/guide/README.md": "",
    "dir/Near by.md": "---\ntitle: Neighbor\naliases: [Pal]\n---\n",
    "x/twin.md": "",
    "y/twin.md": "",
    "hidden.md": "---\npublish: false\n---\n",
    "x/hidden.md": "",
}
NEAR = "../../../n/dir/near-by/"


def html(text, **files):
    return prose(render(OTHERS | files | {"dir/a.md": f"---\ntitle: A\n---\n{text}"}), "dir/a")


@pytest.mark.parametrize(
    ("text", "href", "label"),
    [
        ("[[dir/Near by]]", NEAR, "dir/Near by"),
        ("[[NEAR BY#Two Words|see]]", NEAR + "#two-words", "see"),
        ("[[neighbor]]", NEAR, "neighbor"),
        ("[[pal]]", NEAR, "pal"),
        ("[[Near by\\|t]]", NEAR, "t"),
        ("[[C#]]", "../../../n/c-2/", "C#"),
        ("[[C##Why|t]]", "../../../n/c-2/#why", "t"),
        ("[[C#Why|t]]", "../../../n/c/#why", "t"),
        ("[t](../C%23.md)", "../../../n/c-2/", "t"),
        ("[t](guide/)", "../../../n/dir/guide/readme/", "t"),
        ("[t](guide)", "../../../n/dir/guide/readme/", "t"),
        ("[[guide/README|t]]", "../../../n/dir/guide/readme/", "t"),
        ("[t](../)", "../../../", "t"),
        ("[t](../top.html)", "../../../n/top/", "t"),
        ("[t](../top.md#whats-new)", "../../../n/top/#what-s-new", "t"),
        ("[t](../top.md#whats-new-1)", "../../../n/top/#what-s-new-2", "t"),
        ("[[top#What's new|t]]", "../../../n/top/#what-s-new", "t"),
        ("[[top#^Quote|t]]", "../../../n/top/#%5Equote", "t"),
        ('<a href="../top.md" onclick="x">t</a>', "../../../n/top/", "t"),
        ("[t](Near%20by.md)", NEAR, "t"),
        ("[t](../top.md)", "../../../n/top/", "t"),
        ("[t](/index.md)", "../../../", "t"),
        ("[[#Part]]", "#part", "Part"),
    ],
)
def test_a_link_resolves_by_id_name_title_or_alias(text, href, label):
    assert html(text) == f'<p><a href="{href}">{label}</a></p>'


@pytest.mark.parametrize(
    "text",
    [
        "[[nowhere|t]]",
        "[[twin|t]]",
        "[[hidden|t]]",
        "![[hidden|t]]",
        "[t](../hidden.md 'tip')",
        "[t](../../../top.md)",
    ],
)
def test_a_link_to_nothing_is_marked_and_reported(text):
    assert html(text) == '<p><span class="unresolved" title="Not published">t</span></p>'
    (issue,) = render(OTHERS | {"dir/a.md": text}).issues
    assert (issue.id, issue.detail.endswith("linked from dir/a.md.")) == ("broken_link", True)


def test_a_link_to_a_missing_heading_opens_the_note_and_is_reported():
    site = render({"a.md": "[[b#Gone]] [[b#here]]", "b.md": '<a name="here"></a>'})
    assert '<a href="../../n/b/#gone">' in prose(site, "a")
    assert [issue.detail.partition(".")[0] for issue in site.issues] == [
        "'b#Gone' names no part of that note"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[t](javascript:alert(1))",
        "[t](JaVa&#83;cript:alert(1))",
        "[t](//example.org)",
        "![t](data:image/png;base64,AAAA)",
    ],
)
def test_any_other_link_is_its_label(text):
    assert html(text) == "<p>t</p>"


def test_an_https_image_is_shown():
    assert html("![t|90](https://example.org/a.png)") == (
        '<p><img src="https://example.org/a.png" alt="t" width="90" loading="lazy" '
        'referrerpolicy="no-referrer"></p>'
    )


@pytest.mark.parametrize(
    "address", ["http://example.org/a.png", "https://youtu.be/a", "https://example.org/a.mp4"]
)
def test_any_other_remote_embed_is_a_link_and_links_never_nest(address):
    link = f'<p><a href="{address}" rel="noreferrer">t</a></p>'
    assert html(f"![t]({address})") == html(f"[![t]({address})]({address})") == link


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a<!-- x\n\n# x\n-->b%% x\n\nx %%c", "<p>abc</p>"),
        ("a\n\n<!-- never closed\n\nx", "<p>a</p>"),
        ("<!--\n```\n-->\na<!-- x -->", "<p>a</p>"),
        ("- a\n  %% never closed\n\nx", "<ul>\n<li>a</li>\n</ul>"),
        ("`a\nb` <!-- x --> `c`", "<p><code>a b</code>  <code>c</code></p>"),
        ("a \\%\\% b %% x %%", "<p>a %% b</p>"),
        ("100%% sure", "<p>100%% sure</p>"),
        ("`<!-- a -->` `[[top]]`", "<p><code>&lt;!-- a --&gt;</code> <code>[[top]]</code></p>"),
        ("```\n%% a %%\n```\n%% x %%", "<pre><code>%% a %%\n</code></pre>"),
        ("## B\n## B", '<h2 id="b">B</h2>\n<h2 id="b-2">B</h2>'),
        ("# A\n~~b~~", "<p><s>b</s></p>"),
    ],
)
def test_comments_are_dropped_except_in_code(text, expected):
    assert html(text) == expected


@pytest.mark.parametrize("text", ["5%% more\n\n%% x %%", "5%% more\n\n%%\nx\n%%", "a %% x"])
def test_a_comment_that_could_end_up_published_is_refused(text):
    with pytest.raises(RenderError, match="odd number of %%"):
        html(text)


def test_tables_tasks_and_footnotes_need_no_inline_style():
    page = html("|h|\n|-:|\n|[[top\\|t]]|\n\n- [x] done[^1]\n\n[^1]: note")
    assert '<td class="right"><a href="../../../n/top/">t</a></td>' in page
    assert 'aria-checked="true" aria-disabled="true" aria-label="done"' in page
    assert '<li id="fn1"' in page


def test_only_attachments_in_use_are_published_and_only_media_keep_their_type():
    names = ["pics/a.PNG", "b.mp3", "c.pdf", "d.html", "e", "unused.png", "commented.png"]
    text = "![[a.png|90]] ![](b.mp3) [[c.pdf#page=2]] ![](d.html) [e](e) ![](gone.png)"
    text += "<!-- ![](commented.png) -->"
    site = render({"a.md": text, "a.png.md": ""} | {name: name for name in names})

    def path(name, extension):
        return f"assets/{hashlib.sha256(name.encode()).hexdigest()[:16]}.{extension}"

    assert site.assets == {
        path("pics/a.PNG", "png"): Asset("pics/a.PNG", "image/png"),
        path("b.mp3", "mp3"): Asset("b.mp3", "audio/mpeg"),
        path("c.pdf", "pdf"): Asset("c.pdf", "application/pdf"),
        path("d.html", "html"): Asset("d.html", "application/octet-stream"),
        path("e", "bin"): Asset("e", "application/octet-stream"),
    }
    assert (site.skipped_assets, record(site, "manifest.json")["counts"]["assets"]) == (1, 5)
    for part in ('width="90"', "<audio ", '.pdf#page=2"', 'download="d.html"'):
        assert part in prose(site, "a")


RECIPE = """# Loaf

Intro ![](a.png)

## Steps

Mix [flour][f].

### Then

- Knead ^knead
- Rest

| Heat |
|---|
| 230 |

^heat

## After

Eat.

[f]: https://example.org/flour
"""


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("loaf", "Loaf Intro Steps Mix flour. Then Knead Rest Heat 230 After Eat."),
        ("loaf#Steps", "Loaf Steps Mix flour. Then Knead Rest Heat 230"),
        ("loaf#Steps#Then", "Loaf Then Knead Rest Heat 230"),
        ("loaf#^knead", "Loaf Knead"),
        ("loaf#^heat", "Loaf Heat 230"),
    ],
)
def test_a_note_or_a_part_of_it_is_embedded(target, text):
    page = html(f"![[{target}]]", **{"loaf.md": RECIPE, "a.png": ""})
    assert re.sub("<.*?>", "", page).split() == text.split()
    assert page.startswith('<div class="embed">')
    assert " id=" not in page
    assert ('<img src="../../../assets/' in page) == (target == "loaf")


@pytest.mark.parametrize(
    "text", ["| `a | %% SECRET %% | b` |\n|-|-|-|", "[a](x`y) <!-- SECRET --> `b`"]
)
def test_backticks_that_make_no_code_keep_no_comment(text):
    assert "SECRET" not in html(text)


def test_a_comment_in_code_in_a_table_is_kept():
    assert "<code>%% a|b %%</code>" in html("| `` %% a\\|b %% `` |\n|-|")


def test_embeds_stop_at_a_loop_and_at_their_depth():
    loop = render({"a.md": "A ![[b]]", "b.md": "B ![[a]]"})
    chain = render({f"{n}.md": f"![[{n + 1}]]" for n in range(9)})
    assert prose(loop, "a").count('class="embed"') == 1
    assert prose(chain, "0").count('class="embed"') == MAX_EMBED_DEPTH


def test_embeds_cannot_multiply_an_address_that_is_defined_elsewhere():
    text = "![[#a]]" * 1000 + "\n# a\n[x]\n# b\n[x]: https://example.org/" + "x" * 10_000
    assert len(html(text)) < 2 * MAX_EMBEDDED_IN_PAGE


def test_a_part_is_cut_from_its_note_only_if_there_is_room_for_it(monkeypatch):
    cuts, cut = [], Note.text_of
    monkeypatch.setattr(Note, "text_of", lambda *given: cuts.append(1) or cut(*given))
    page = html("![[#a]]" * 50 + "\n# a\n" + "word" * 30_000)
    assert len(cuts) == page.count('class="embed"') == 4


def test_a_long_run_of_combining_marks_is_normalized_in_pieces():
    """Sorting all of these marks together would take minutes."""
    assert nfc("e\u0301 " + "\u0301\u0316" * 300_000 + " か\u3099").split()[::2] == ["é", "が"]


def test_embeds_cannot_multiply_a_vault():
    files = {f"{n}.md": "![[big]] " * 50 for n in range(40)} | {"big.md": "word " * 20_000}
    sizes = [len(body) for body in render(files).files.values()]
    assert max(sizes) < MAX_EMBEDDED_IN_PAGE + 20_000
    assert sum(sizes) < 2 * EMBEDDED_IN_ANY_SITE


FOOTNOTED = """## Results

It rose.[^src] ^rose

```
An open fence follows.
```

## Sources

Unrelated.[^other]

[^src]: See [the log][log].[^more]

    It has two paragraphs.
[^more]: A nested one.
[^other]: Not wanted.

[log]: https://example.org/log
"""


@pytest.mark.parametrize("fragment", ["Results", "^rose"])
def test_an_embedded_part_brings_its_footnotes(fragment):
    page = html(f"Mine.[^src]\n\n![[Part#{fragment}]]\n\n[^src]: My own.", **{"Part.md": FOOTNOTED})
    for text in ('example.org/log"', "two paragraphs", "A nested one", "My own"):
        assert page.count(text) == 1
    assert ("[^" in page, "Not wanted" in page) == (False, False)
    ids = re.findall(' id="(.*?)"', page)
    assert sorted(re.findall('href="#(.*?)"', page)) == sorted(set(ids))


def test_what_only_a_plugin_can_show_is_counted_in_the_report():
    files = {
        "a.md": "```mermaid\na\n```\n> ```Mermaid\n> b\n\n`= this.rank` `=` ![[b]]\n```js\nc\n```",
        "b.md": "```mermaid\nc\n```\n```dataviewjs\nd\n```",
        "c.excalidraw.md": "---\nexcalidraw-plugin: parsed\n---\n",
    }
    assert sorted((issue.id, issue.detail) for issue in render(files).issues) == [
        ("shown_as_source", "Dataview: 2 in a.md and 1 more."),
        ("shown_as_source", "Excalidraw: 1 in c.excalidraw.md."),
        ("shown_as_source", "Mermaid: 3 in a.md and 1 more."),
    ]
