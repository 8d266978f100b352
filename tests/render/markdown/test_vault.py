import hashlib
import json
import pickle
import re
from html import unescape
from urllib.parse import unquote, urljoin, urlsplit

import pytest
import rfc8785

from gateway.render.errors import RenderError
from gateway.render.markdown.options import MAX_NOTES
from gateway.render.markdown.search import shard_of
from tests.render.markdown.vaults import BASE_PATH, example, record, render, slugs

LINKED = {
    "index.md": "# Home\n[[b]] [[b]] [[index]]",
    "b.md": "---\ntype: idea\ntags: [T]\naliases: [Bee]\nrelations: {about: index}\n---\nÉ text",
}


def pages(site):
    return {path: data.decode() for path, data in site.files.items() if path.endswith(".html")}


def test_the_same_input_in_any_order_gives_the_same_site():
    site = render(example())
    assert pickle.loads(pickle.dumps(site)) == render(dict(reversed(example().items())))


def test_slugs_are_tidy_and_unique():
    names = ["A b", "a-b", "a-b-2", "a?b", "index", "x/index", "¿?/.Émile_", "日本"]
    expected = ["a-b", "a-b-2", "a-b-2-2", "a-b-3", "", "x/index", "x/émile", "日本"]
    assert slugs(render({f"{name}.md": "" for name in names})) == expected


def test_another_note_can_be_the_home_page():
    site = render(LINKED, index="b.md")
    assert (slugs(site), site.title) == (["", "index"], "b")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.md": "", "a.MD": ""}, "one id"),
        ({"a.png": ""}, "no file ends in .md"),
        ({f"{number}.md": "" for number in range(MAX_NOTES + 1)}, "over 5,000 notes"),
    ],
)
def test_a_vault_that_cannot_be_a_site_is_refused(files, message):
    with pytest.raises(RenderError, match=message):
        render(files)


def test_records_have_the_members_of_the_format():
    site = render(LINKED)
    home = {"s": "", "t": "Home"}
    assert record(site, "catalog.json")["entries"] == [
        {"i": 0, "s": "b", "t": "b", "type": "idea", "g": ["T"]},
        {"i": 1, **home},
    ]
    assert record(site, "graph.json")["edges"] == [
        {"s": 0, "t": 1, "k": "relation", "p": "about"},
        {"s": 1, "t": 0, "k": "link"},
    ]
    assert record(site, "n/b.json") == {
        "format": "hraness.wordcell.site-note.v1",
        "id": "b",
        "slug": "b",
        "title": "b",
        "aliases": ["Bee"],
        "type": "idea",
        "tags": ["T"],
        "summary": "É text",
        "text": "É text",
        "textTruncated": False,
        "links": [],
        "backlinks": [home],
        "relations": [{"p": "about", **home}],
        "relationBacklinks": [],
    }
    assert record(site, "index.json")["relationBacklinks"] == [{"p": "about", "s": "b", "t": "b"}]
    members = '{"aliases":["bee"],"tags":["t"],"type":"idea"}'
    fields = {"t": "b", "a": "bee", "p": "b.md\nb", "g": "t", "m": members}
    doc = {"i": 0, "s": "b", "t": "b", "p": "É text", "f": fields, "x": "é text"}
    assert record(site, "index/docs.json")["docs"][0] == doc
    for path, data in site.files.items():
        assert not path.endswith(".json") or data == rfc8785.dumps(json.loads(data)) + b"\n"


def test_the_manifest_counts_the_site_and_digests_its_source():
    site = render(LINKED, description="About", selection={"excludes": ["diary"]})
    notes = [
        {"id": name, "sha256": hashlib.sha256(LINKED[f"{name}.md"].encode()).hexdigest(), "slug": s}
        for name, s in (("b", "b"), ("index", ""))
    ]
    source = rfc8785.dumps({"format": "hraness.wordcell.site-source.v1", "notes": notes})
    manifest = record(site, "manifest.json")
    digest = f"sha256:{hashlib.sha256(source).hexdigest()}"
    assert manifest["source"]["digest"] == site.source_digest == digest
    assert manifest["site"] == {"title": "Home", "basePath": BASE_PATH, "description": "About"}
    assert manifest["source"]["selection"]["excludeCount"] == 1
    size = sum(len(data) for path, data in site.files.items() if path != "manifest.json")
    assert manifest["counts"] == {"notes": 2, "assets": 0, "bytes": size}
    assert manifest["truncated"] == {}


def test_long_text_is_cut_between_characters_and_flagged():
    site = render({"a.md": "€" * 20_000})
    note, (doc,) = record(site, "n/a.json"), record(site, "index/docs.json")["docs"]
    assert (note["text"], note["textTruncated"]) == ("€" * (32 * 1024 // 3), True)
    assert (doc["x"], len(doc["p"].encode())) == ("€" * (16 * 1024 // 3), 240)
    assert record(site, "manifest.json")["truncated"] == {"text": True}


def test_too_many_terms_keep_the_shortest(monkeypatch):
    monkeypatch.setattr("gateway.render.markdown.search.MAX_TERMS", 3)
    site = render({"a.md": "lengthy z"})
    assert record(site, "index/terms.json")["terms"] == ["a", "md", "z"]
    assert record(site, "manifest.json")["truncated"] == {"terms": True}


def test_too_many_connections_are_refused(monkeypatch):
    monkeypatch.setattr("gateway.render.markdown.site.MAX_CONNECTIONS", 1)
    with pytest.raises(RenderError, match="links and relations"):
        render(LINKED)


def test_shards_follow_the_published_fnv_1a_vectors():
    assert [shard_of(term) for term in ("", "a", "foobar")] == ["81", "e4", "bf"]


@pytest.mark.parametrize("files", [example(), {f"é {n % 2}/a/b/c/d/{n}.md": "" for n in range(99)}])
def test_every_address_is_relative_and_leads_somewhere(files):
    site = render(files)
    html = pages(site)
    assert not re.search(r"(href|src)=", html["404.html"])
    for path, page in html.items():
        for address in re.findall(r'(?:href|src)="([^"]*)"', page):
            url = urlsplit(urljoin(f"/any/prefix/{path}", unescape(address)))
            file = unquote(url.path).removeprefix("/any/prefix/")
            file += "index.html" if url.path.endswith("/") else ""
            assert file in site.files or file in site.assets, (path, address)
            if url.fragment and not url.fragment.startswith("n="):
                assert f'id="{unquote(url.fragment)}"' in html[file], (path, address)


def test_a_page_of_a_large_vault_links_to_few_notes():
    html = pages(render({f"{number % 2}/{number}.md": "" for number in range(400)}))
    assert max(page.count("<a ") for path, page in html.items() if path.startswith("n/")) < 40
    assert html["index.html"].count("<b>") == html["graph/index.html"].count("<b>") == 400


def test_every_page_has_one_policy_and_users_text_stays_text():
    evil = "</title><i x='\"'>{{7*7}}"
    members = json.dumps(
        dict.fromkeys(("title", "description", "type", "tags"), evil) | {"relations": {evil: "b"}}
    )
    note = f"---\n{members}\n---\n## {evil}\n## [[b|{evil}]]\n```{evil}\n```\n![{evil}](a.png)"
    files = {"<i x>/a.md": note, "b.md": "[[a]]", "a.png": ""}
    for page in pages(render(files, title=evil, description=evil)).values():
        assert "<i " not in page
        assert "'\"'" not in page
        assert "{{7*7}}" in page
        policy = '<meta http-equiv="Content-Security-Policy" content="default-src \'self\''
        for tag in ("<head>", policy, "</title>", "</head>", "<body>", "</body>"):
            assert page.count(tag) == 1


def test_crawlers_get_a_sitemap_or_are_turned_away():
    site, hidden = render(LINKED), render(LINKED, noindex=True)
    assert f"<loc>https://sites.example{BASE_PATH}n/b/</loc>".encode() in site.files["sitemap.xml"]
    assert b"Disallow" not in site.files["robots.txt"]
    assert b"Disallow: /\n" in hidden.files["robots.txt"]
    assert all('name="robots"' in page for page in pages(hidden).values())
    assert not any('name="robots"' in page for page in pages(site).values())


def test_long_names_give_paths_that_any_store_can_hold():
    names = ["語" * 84, "語" * 83, "/".join(["a" * 99] * 5)]
    site = render({f"{name}.md": "text" for name in names})
    assert len(set(slugs(site))) >= 3
    assert max(len(part.encode()) for path in site.files for part in path.split("/")) <= 255
    assert max(map(len, site.files)) <= 436
