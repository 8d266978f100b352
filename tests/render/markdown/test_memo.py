"""A render that keeps live pages gives the same bytes as one that keeps none."""

import random
from types import SimpleNamespace

import pytest

from gateway.render.markdown import memo, vault
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import MEMO
from tests.render.markdown.vaults import render

NAMES = ["index", "Home", "a", "A", "b", "c", "d/a", "d/e", "d/f/g", "h/README", "h/é", "C#"]
PICTURES = ["p.png", "d/p.png", "q.pdf", "r.zip"]
LINKS = [
    *("[[{}]]", "[[{}|label]]", "![[{}]]", "![[{}]]", "![[{}#One]]", "[[{}#Two]]", "![[{}#^b]]"),
    *("[x](/{}.md)", "[x]({}.md#one)", '<a href="{}.md">x</a>', "[r]\n\n[r]: {}.md", "`[[{}]]`"),
]
TEXTS = [
    *("## One", "## Two", "# Title", "Block ^b", "#tag", "word", "東京のパン", "%% aside %%"),
    *("A[^1]\n\n[^1]: [[b]]", "$\\ce{x}$", "```mermaid\na\n```", "![[p.png]]", "[q](q.pdf)"),
    *('<img src="p.png">', "[[r.zip]]", "![[gone.png]]", '<a id="Two"></a>', "long " * 7000),
]
MEMBERS = {
    **{key: ["Title", "b", "Pal"] for key in ("title", "aliases", "description", "type", "tags")},
    "lang": ["fr", "de"],
    "up": ["[[a]]", "'[[b]]'", "plain"],
    "relations": ["{sees: a}", "{needs: a}", "{sees: [b, Pal]}"],
    "draft": ["true", "false"],
    "excalidraw-plugin": ["raw"],
}
OPTIONS = {
    "title": ["One", "Two"],
    "description": ["One", "Two"],
    "lang": ["fr", "ja"],
    "noindex": [True, False],
    "indexContent": [True, False],
    "properties": [["up"], []],
}


def paragraph(draw):
    link = draw.choice(LINKS).format(draw.choice([*NAMES, "Title", "Pal", "h/", ""]))
    return draw.choice([link, link, draw.choice(TEXTS)])


def change(draw, notes, pictures, options):
    """Makes one small change, so that most of what could be wrongly kept stays the same."""
    name, other = draw.choice(NAMES), draw.choice(NAMES)
    members, paragraphs = notes.setdefault(name, ({}, [paragraph(draw)]))
    match draw.choice(
        ["write"] * 4 + ["member"] * 4 + ["cut", "rename", "remove", "file", "option"]
    ):
        case "write":
            paragraphs.insert(draw.randint(0, len(paragraphs)), paragraph(draw))
        case "member":
            key = draw.choice(list(MEMBERS))
            members[key] = draw.choice(MEMBERS[key])
        case "cut":
            del paragraphs[:1]
        case "rename":
            notes[other] = notes.pop(name)
        case "remove":
            del notes[name]
        case "file":
            pictures[draw.choice(PICTURES)] = draw.choice([b"", b"1", b"22"])
        case "option":
            key = draw.choice(list(OPTIONS))
            options[key] = draw.choice(OPTIONS[key])


def source(members, paragraphs):
    return "\n".join(["---", *map(": ".join, members.items()), "---", "\n\n".join(paragraphs)])


def checked_render(files, live, **options):
    fresh = render(files, live and SimpleNamespace(files=live.files | {MEMO: b""}), **options)
    site = render(files, live, **options)
    assert (site._replace(kept=[]), fresh.kept) == (fresh, [])
    return site


@pytest.mark.parametrize("seed", range(6))
def test_any_change_gives_the_bytes_of_a_fresh_render(seed, monkeypatch):
    draw, pictures, options, live, kept = (
        random.Random(seed),
        dict.fromkeys(PICTURES, b"1"),
        {"properties": ["up"]},
        None,
        0,
    )
    notes = {name: ({}, [paragraph(draw) for _ in range(3)]) for name in NAMES}
    if seed % 2:  # The navigation and the embeds then reach their limits.
        monkeypatch.setattr("gateway.render.markdown.layout.SMALL_SITE", 2)
        monkeypatch.setattr("gateway.render.markdown.layout.WINDOW", 2)
        monkeypatch.setattr(vault, "EMBEDDED_IN_ANY_SITE", 0)
        monkeypatch.setattr(vault, "MAX_EMBEDDED_IN_PAGE", 900)
    for _ in range(80):
        files = {f"{name}.md": source(*note) for name, note in notes.items()} | {"z.md": ""}
        files |= {path: body for path, body in pictures.items() if body}
        live = checked_render(files, live, **options)
        kept += len(live.kept)
        change(draw, notes, pictures, options)
    assert kept > 100


FAR = {
    "a.md": "![[b]] [[e#Two]] [[Pal]] ![[p.png]]",
    "b.md": "![[c]]",
    "c.md": "![[d]]",
    "d.md": "Deep",
    "e.md": "## One",
    "p.png": "1",
    "f.md": "---\naliases: Pal\n---\nF",
    "g.md": "G",
    "h.md": "---\nup: '[[i]]'\n---\n",
}


@pytest.mark.parametrize(
    "changes",
    [
        {"d.md": "Deeper"},
        {"d.md": "---\ntitle: Titled\n---\nDeep"},
        {"e.md": "## Two"},
        {"p.png": "2"},
        {"f.md": "F", "g.md": "---\naliases: Pal\n---\nG"},
        {"g.md": "---\ntype: idea\n---\nG"},
        {"g.md": "---\naliases: i\n---\nG"},
    ],
)
def test_a_page_follows_a_change_to_anything_that_it_reads(changes, monkeypatch):
    monkeypatch.setattr("gateway.render.markdown.layout.SMALL_SITE", 1)
    monkeypatch.setattr("gateway.render.markdown.layout.WINDOW", 1)  # No title is in every frame.
    live = render(FAR, properties=["up"])
    assert len(checked_render(FAR, live, properties=["up"]).kept) == 2 * 8
    checked_render(FAR | changes, live, properties=["up"])


RING = {
    f"{n // 10}/{n}.md": f"# Note {n}\n\nText\n\n[[{(n + 1) % 90}]] [[gone]]" for n in range(90)
}


@pytest.mark.parametrize(
    ("changes", "parsed"),
    [
        ({}, []),
        ({"4/44.md": RING["4/44.md"] + " More"}, [44]),
        ({"4/44.md": RING["4/44.md"].replace("Text", "A new summary")}, [44, 45]),
        ({"4/440.md": ""}, [*range(40, 50), 440]),
    ],
)
def test_only_the_notes_whose_pages_change_are_parsed(changes, parsed, monkeypatch):
    live, seen, parse = render(RING), set(), Note.parse
    monkeypatch.setattr(Note, "parse", lambda note: seen.add(int(note.name)) or parse(note))
    render(RING | changes, live)
    assert sorted(seen) == parsed


def test_another_renderer_keeps_nothing(monkeypatch):
    live = render(RING)
    monkeypatch.setattr(memo, "_renderer", lambda: "next")
    assert render(RING, live).kept == []


def test_the_memo_tells_nothing_that_the_pages_do_not():
    def memo_with(secret):
        return render({"a.md": f"---\nphone: {secret}\n---\n%% {secret} %% [[Hidden|x]]"}).files[
            MEMO
        ]

    assert memo_with("555-0100") == memo_with("555-0199")
    assert (b'"a":[' in memo_with(""), b"Hidden" in memo_with("")) == (True, False)
