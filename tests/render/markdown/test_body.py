import hashlib

import pytest

from gateway.render.errors import RenderError
from gateway.render.markdown.options import Asset
from tests.render.markdown.vaults import prose, record, render

OTHERS = {
    "index.md": "",
    "top.md": "",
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
        ("![[pal]]", NEAR, "pal"),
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
        "[t](javascript:alert(1))",
        "[t](JaVa&#83;cript:alert(1))",
        "[t](//example.org)",
        "![t](data:image/png;base64,AAAA)",
    ],
)
def test_any_other_link_is_its_label(text):
    assert html(text) == "<p>t</p>"


def test_a_remote_image_is_a_link_and_links_never_nest():
    link = '<p><a href="https://example.org/a.png" rel="noreferrer">t</a></p>'
    assert html("![t](https://example.org/a.png)") == link
    assert html("[![t](https://example.org/b.png)](https://example.org/a.png)") == link


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<b onclick=x>", "<p>&lt;b onclick=x&gt;</p>"),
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
def test_markup_is_text_and_comments_are_dropped(text, expected):
    assert html(text) == expected


@pytest.mark.parametrize("text", ["5%% more\n\n%% x %%", "5%% more\n\n%%\nx\n%%", "a %% x"])
def test_a_comment_that_could_end_up_published_is_refused(text):
    with pytest.raises(RenderError, match="odd number of %%"):
        html(text)


def test_tables_tasks_and_footnotes_need_no_inline_style():
    page = html("|h|\n|-:|\n|[[top\\|t]]|\n\n- [x] done[^1]\n\n[^1]: note")
    assert '<td class="right"><a href="../../../n/top/">t</a></td>' in page
    assert 'checked="checked"' in page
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
