import hashlib
import json
import pickle
import re
from html import unescape
from types import SimpleNamespace
from urllib.parse import unquote, urljoin, urlsplit

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.render.errors import RenderError
from gateway.render.markdown import layout
from gateway.render.markdown.options import MAX_NOTES
from gateway.render.markdown.records import shard_of
from tests.render.markdown.vaults import BASE_PATH, example, record, render, slugs

LINKED = {
    "index.md": "# Home\n[[b]] [[b]] [[index]]",
    "b.md": "---\ntype: idea\ntags: [T]\naliases: [Bee]\nrelations: {about: index}\n---\nÉ text",
}


def pages(site):
    return {path: data.decode() for path, data in site.files.items() if path.endswith(".html")}


def title_of(site):
    return record(site, "manifest.json")["site"]["title"]


def test_the_same_input_in_any_order_gives_the_same_site():
    site = render(example())
    assert pickle.loads(pickle.dumps(site)) == render(dict(reversed(example().items())))


def test_slugs_are_tidy_and_unique():
    names = ["A b", "a-b", "a-b-2", "a?b", "index", "x/index", "¿?/.Émile_", "日本"]
    expected = ["a-b", "a-b-2", "a-b-2-2", "a-b-3", "", "x/index", "x/émile", "日本"]
    assert slugs(render({f"{name}.md": "" for name in names})) == expected


def test_a_new_slug_has_single_hyphens_and_keeps_combining_marks():
    names = ["2024-01-05 - Notes", "कल", "काल", "कील", "🗂️ hub"]
    assert slugs(render({f"{name}.md": "" for name in names})) == [
        "2024-01-05-notes",
        *names[1:4],
        "hub",
    ]


def addresses(site):
    docs = record(site, "index/docs.json")["docs"]
    return {record(site, f"n/{doc['s']}.json")["id"]: doc["s"] for doc in docs}


@given(st.lists(st.sets(st.sampled_from(["C", "C#", "c", "C++", "c-2"]), min_size=1), max_size=4))
@settings(max_examples=40)
def test_a_note_keeps_its_address_and_a_freed_one_goes_to_no_other(versions):
    live, before = None, {}
    for names in versions:
        live = render({f"{name}.md": "" for name in names}, live)
        after = addresses(live)
        assert len(set(after.values())) == len(names)
        for name, slug in after.items():
            if name in before:
                assert slug == before[name]
            else:  # Only a change of letter case is taken for the same note.
                assert all(old.lower() == name.lower() for old in before if before[old] == slug)
        before = after


def test_a_site_from_the_first_release_keeps_every_address():
    old = {"2024-01-05 - Notes": "2024-01-05---notes", "README": "readme", "कल": "कल", "काल": "क-ल"}
    records = {f"n/{slug}.json": json.dumps({"id": name}).encode() for name, slug in old.items()}
    site = SimpleNamespace(files=records)
    for _ in range(2):
        site = render({f"{name}.md": f"Text of {name} [[कल]]" for name in old}, site)
        assert addresses(site) == old
        assert b'Text of README <a href="./n/' in site.files["index.html"]


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b'{"id": ["a"]}'])
def test_a_live_site_of_another_kind_gives_no_addresses(body):
    assert slugs(render({"a.md": ""}, SimpleNamespace(files={"n/a.json": body}))) == ["a"]


def test_a_note_keeps_its_address_if_only_its_letter_case_changes():
    assert slugs(render({"B.md": ""}, render({"b.md": ""}))) == ["b"]


def test_a_readme_is_the_home_page_unless_there_is_an_index():
    assert slugs(render({"Readme.md": "", "a/README.md": ""})) == ["", "a/readme"]
    assert slugs(render({"README.md": "", "index.md": ""})) == ["readme", ""]


def test_a_note_named_home_is_the_home_page_in_the_absence_of_both():
    site = render({"Home.md": "", "a/Home.md": ""})
    assert (slugs(site), title_of(site)) == (["", "a/home"], "Notes")
    assert slugs(render({"Home.md": "", "README.md": ""})) == ["home", ""]


@pytest.mark.parametrize(
    ("text", "options", "lang"),
    [
        ("Bread", {}, "en"),
        ("東京のパン", {}, "ja"),
        ("Pain", {"lang": "fr"}, "fr"),
        ("---\nlang: pt-BR\n---\nPão", {"lang": "fr"}, "pt-BR"),
    ],
)
def test_a_page_states_its_language(text, options, lang):
    assert f'<html lang="{lang}">' in pages(render({"index.md": text}, **options))["index.html"]


def test_many_notes_do_not_hide_the_folders_beside_them():
    files = {f"a/{n}.md": "" for n in range(60)} | {"a/inner/b.md": ""}
    assert ">inner</a>" in pages(render(files))["n/a/0/index.html"]


def test_the_readers_folder_is_named_by_its_content():
    site = render(LINKED)
    (folder,) = set(re.findall(r"reader/(\w+)/", pages(site)["index.html"]))
    bodies = (site.files[f"reader/{folder}/{name}"] for name in layout._READER)
    assert hashlib.sha256(b"".join(bodies)).hexdigest().startswith(folder)


def test_another_note_can_be_the_home_page():
    site = render(LINKED, index="b.md")
    assert (slugs(site), title_of(site)) == (["", "index"], "b")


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
    fields = {"t": "b", "a": "bee", "p": "b.md\nb", "g": "t", "m": "idea"}
    doc = {"i": 0, "s": "b", "t": "b", "p": "É text", "f": fields, "x": "é text"}
    assert record(site, "index/docs.json")["docs"][0] == doc


def test_json_files_are_canonical():
    # Code points and UTF-16 put these two kinds of character in opposite orders.
    words = " ".join(chr(first + n) for first in (0xFA0E, 0x20000) for n in range(400))
    site = render(LINKED | {"c.md": f'\x7f \x01 \u2028 " \\\\ {words} ' * 9})
    assert record(site, "manifest.json")["search"]["content"] == "shards"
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
    assert len(doc["p"].encode()) == 240
    assert "€" * 20_000 in record(site, "index/terms.json")["terms"]
    assert record(site, "manifest.json")["truncated"] == {"text": True}


def test_too_many_connections_are_refused(monkeypatch):
    monkeypatch.setattr("gateway.render.markdown.vault.MAX_CONNECTIONS", 1)
    with pytest.raises(RenderError, match="links and relations"):
        render(LINKED)


def test_shards_follow_the_published_fnv_1a_vectors():
    assert [shard_of(term) for term in ("", "a", "foobar")] == ["81", "e4", "bf"]


@pytest.mark.parametrize("files", [example(), {f"é {n % 2}/a/b/c/d/{n}.md": "" for n in range(99)}])
def test_every_address_is_relative_and_leads_somewhere(files):
    site = render(files)
    html = pages(site)
    html["404.html"] = html["404.html"].replace(BASE_PATH, "./")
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
    note = f"---\n{members}\n---\n## `{evil}`\n## [[b|{evil}]]\n```{evil}\n```\n![{evil}](a.png)"
    files = {"<i x>/a.md": note, "b.md": "[[a]]", "a.png": ""}
    for page in pages(
        render(files, title=evil, description=evil, properties=["relations"])
    ).values():
        assert "<i " not in page
        assert not re.search("<[^>]*'\"'", page)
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
