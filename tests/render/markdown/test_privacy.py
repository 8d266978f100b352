"""An excluded note can be rewritten at will without changing one byte of the site."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.render.markdown.options import Selection
from gateway.render.markdown.selection import PLACEHOLDER, files_in_use, select
from tests.render.markdown.vaults import record, render, slugs

PUBLIC = ["index", "a", "d/b", "d/c"]
NAMES = st.sampled_from([*PUBLIC, "b", "SECRET-id", "SECRET-title", "SECRET-alias"])
FORMS = [
    *("[[{}|label]]", "![[{}|label]]", "[[{}#part|label]]", "![[{}#part|label]]"),
    *("![[{}#^block|label]]", "[label]({}.md)", "![label]({}.md)", '<img src="{}.md" alt="label">'),
    *("\n\n<div>[[{}|label]]</div>\n\n", "\n> [!note] ![[{}|label]]\n\n"),
]
LINKS = st.lists(st.builds(str.format, st.sampled_from(FORMS), NAMES), max_size=4).map(" ".join)
PUBLIC_NOTE = st.builds(
    "---\ntags: [t]\nrelations: {{sees: [{}]}}\nup: [[{}]]\nnext: '[[{}]]'\n---\n{}".format,
    *(NAMES, NAMES, NAMES, LINKS),
)
SECRET_REST = st.builds(
    "title: {}\naliases: [SECRET-alias, {}]\ntags: [t, SECRET-tag]\nrelations: {{SECRET: [{}]}}\n"
    "---\n## part\nSECRET text #SECRET-inline ![](SECRET.png) ^block\n\n{}".format,
    *(NAMES, NAMES, NAMES, LINKS),
)
EXCLUSIONS = st.one_of(
    st.tuples(
        st.builds(
            "{}: {}\n".format,
            st.sampled_from(["publish", "Publish", "PUBLISH", '"publish"']),
            st.sampled_from(["false", "False", '"false"', "no", "'No'", "off", "0", "no # yet"]),
        ),
        st.just({}),
    ),
    st.tuples(st.sampled_from(["draft: true\n", "Private: yes\n", "published: no\n"]), st.just({})),
    st.tuples(
        st.just(""),
        st.sampled_from(
            [
                {"excludes": ["D/secret-id.md"]},
                {"excludes": ["d/s*"]},
                {"excludeGlobs": ["**/SEC*"]},
            ]
        ),
    ),
)
SELECTIONS = st.sampled_from(
    [{}, {"tags": ["t"]}, {"includes": ["d"]}, {"from": {"note": "a", "depth": 3}}]
)


@settings(max_examples=60)
@given(
    public=st.fixed_dictionaries({f"{name}.md": PUBLIC_NOTE for name in PUBLIC}),
    rest=SECRET_REST,
    exclusion=EXCLUSIONS,
    selection=SELECTIONS,
    start=st.sampled_from(["", "\ufeff", "\n\n", "\ufeff \n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    path=st.sampled_from(["d/SECRET-id.md", "d/SECRET-id.MD"]),
)
def test_nothing_of_an_excluded_note_reaches_the_site(
    public, rest, exclusion, selection, start, newline, path
):
    member, excludes = exclusion
    secret = f"{start}---\n{member}{rest}".replace("\n", newline)
    site = render(public | {path: secret, "SECRET.png": "x"}, selection=selection | excludes)
    blank = render(public | {path: f"---\n{member}---\n"}, selection=selection | excludes)

    assert site == blank
    assert not site.assets
    assert [name for name, data in site.files.items() if b"secret" in data.lower()] == []


@settings(max_examples=40)
@given(rest=SECRET_REST, note=PUBLIC_NOTE)
def test_a_note_that_nothing_selects_is_as_private(rest, note):
    selection = {"includes": ["a"]}
    site = render({"a.md": note, "b.md": f"---\n{rest}", "SECRET.png": "x"}, selection=selection)
    assert site == render({"a.md": note, "b.md": ""}, selection=selection)
    assert slugs(site) == ["a"]


@pytest.mark.parametrize(
    ("path", "members"),
    [
        *(("b.md", f"{key}: true") for key in ("draft", "Draft", "isDraft", "private")),
        *(("b.md", f"{key}: false") for key in ("published", "public", "share", "dg-publish")),
        ("b.md", "draft: second"),
        ("b.md", "status: Draft"),
        ("b.md", "visibility: [private]"),
        ("b.md", "status: [idea, draft]"),
        ("b.md", "published:\n  - false"),
        ("b.md", "draft:: true"),
        ("b.md", "is_draft: true"),
        ("b.md", "\u200bdraft: true"),
        ("b.md", "password: hunter2"),
        (".trash/b.md", "title: B"),
        ("logseq/.recycle/b.md", "title: B"),
        ("_drafts/b.md", "title: B"),
        ("blog/_Drafts/b.md", "title: B"),
        ("logseq/bak/pages/b.md", "title: B"),
        ("logseq/version-files/b.md", "title: B"),
    ],
)
def test_a_draft_is_private_unless_it_says_publish(path, members):
    assert render({"a.md": "", path: f"---\n{members}\n---\n"}).notes == 1
    assert render({"a.md": "", path: f"---\n{members}\npublish: true\n---\n"}).notes == 2


@pytest.mark.parametrize(
    "start",
    [
        '{"title": "B", "draft": true}',
        "---js\n{ eleventyExcludeFromCollections: true }\n---",
        "--- yaml\nstatus: draft\n---",
        "Title: B\nStatus: draft",
        "<!-- A licence -->\n---\nvisibility: private\n---",
        "<!--\n---\ndraft: true\n---\n-->",
    ],
)
def test_a_draft_in_front_matter_of_another_form_is_withheld(start):
    files = {"b.md": f"{start}\n\nText".encode()}
    assert list(select(files, files.__getitem__, Selection()).unreadable) == ["b.md"]


@pytest.mark.parametrize(
    "text", ["# Plan\nStatus: draft", "A\n\nStatus: draft", '```\n{"draft": true}\n```', "---a b"]
)
def test_a_note_that_only_speaks_of_drafts_is_published(text):
    assert render({"a.md": text}).notes == 1


def test_toml_front_matter_and_an_unreadable_draft_are_private():
    files = {"a.md": "", "b.md": "+++\ndraft = true\n+++\n", "_drafts/c.md": "---\n{{a}}\n---\n"}
    assert slugs(render(files)) == ["a"]


@pytest.mark.parametrize(
    "members", ["draft: false", "draft:", "published: 2024-01-05", "published:", "status: done"]
)
def test_the_same_keys_with_other_values_keep_nothing_back(members):
    assert render({"a.md": f"---\n{members}\n---\n"}).notes == 1


def test_front_matter_is_published_only_if_the_options_name_it():
    files = {"a.md": "---\nphone: 555-0100\nBy: ['[[b|Bea]]', '[[c|Cy]]']\n---\n", "b.md": ""}
    assert not any(b"555" in body or b"Bea" in body for body in render(files).files.values())

    site = render(files, properties=["Phone", "by", "absent"])
    page = site.files["n/a/index.html"].decode()
    assert '<dt>Phone</dt>\n<dd dir="auto">555-0100</dd>' in page
    assert '<a href="../../n/b/" rel="noreferrer">Bea</a>, Cy</dd>' in page
    assert record(site, "index/docs.json")["docs"][0]["f"]["m"] == "555-0100\nbea\ncy"


PATHS = ["a.md", "b.md", "d/a.md", "d/b.md", "d/c.md"]
REFERENCES = st.sampled_from(
    ["[[a]]", "![[b]]", "[[c]]", "[x](b.md)", "![[p.png]]", "[x](q%2Epdf)", '<img src="/d/r.gif">']
)


@settings(max_examples=60)
@given(
    st.fixed_dictionaries(
        {path: st.tuples(st.booleans(), st.lists(REFERENCES, max_size=3)) for path in PATHS}
    )
)
def test_what_the_command_sends_gives_the_same_site_as_the_whole_vault(notes):
    files = {
        path: f"---\ndraft: {is_draft}\n---\n{path} {' '.join(references)}".encode()
        for path, (is_draft, references) in notes.items()
    }
    files |= {"index.md": b""} | {path: path.encode() for path in ("p.png", "q.pdf", "d/r.gif")}
    selected = select(files, files.__getitem__, Selection()).notes
    attachments, placeholders = files_in_use(selected, files)
    sent = {path: files[path] for path in (*attachments, *(note.path for note in selected))}

    whole = render(files)
    assert render(sent | dict.fromkeys(placeholders, PLACEHOLDER)) == whole
    assert attachments == {asset.source_path for asset in whole.assets.values()}
