"""An excluded note can be rewritten at will without changing one byte of the site."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.render.errors import RenderError
from gateway.render.markdown.options import Selection
from gateway.render.markdown.selection import PLACEHOLDER, files_in_use, select
from tests.render.markdown.vaults import record, render, slugs

NOW = datetime(2030, 6, 15, 12, tzinfo=UTC)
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
        *(("b.md", f"{key}: true") for key in ("hidden", "unlisted", "headless", "params.draft")),
        ("b.md", "Params: {Draft: true}"),
        ("b.md", "build: {render: never}"),
        ("b.md", "_build:\n  render: false"),
        ("b.md", "\uff44\uff52\uff41\uff46\uff54: true"),
        ("b.md", "draft: second"),
        ("b.md", "status: Draft"),
        ("b.md", "status: '[[Draft]]'"),
        ("b.md", "visibility: hidden"),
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
        '{"title": "B", "draft": true,}',
        '{"draft": true, "draft": false}',
        '{"title": "\\ud800"}',
        "---js\n{ eleventyExcludeFromCollections: true }\n---",
        "--- yaml\nstatus: draft\n---",
        "Title: B\nStatus: draft",
        "<!-- A licence -->\n---\nvisibility: private\n---",
        "<!--\n---\ndraft: true\n---\n-->",
        "<!-- draft: true -->",
        "%%\npublish: false\n%%",
        "%% publish:: false %%",
    ],
)
def test_a_draft_in_front_matter_of_another_form_is_withheld(start):
    files = {"b.md": f"{start}\n\nText".encode()}
    assert list(select(files, files.__getitem__, Selection(), NOW).unreadable) == ["b.md"]


@pytest.mark.parametrize(
    "text", ["# Plan\nStatus: draft", "A\n\nStatus: draft", '```\n{"draft": true}\n```', "---a b"]
)
def test_a_note_that_only_speaks_of_drafts_is_published(text):
    assert render({"a.md": text}).notes == 1


def test_toml_front_matter_and_an_unreadable_draft_are_private():
    files = {"a.md": "", "b.md": "+++\ndraft = true\n+++\n", "_drafts/c.md": "---\n{{a}}\n---\n"}
    assert slugs(render(files)) == ["a"]


@pytest.mark.parametrize(
    "members",
    [
        "draft: false",
        "draft:",
        "published: 2024-01-05",
        "published:",
        "status: done",
        "hidden: no",
        "build: {render: always}",
        "meta: {draft: true}",
    ],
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


PATHS = ["a.md", "b.md", "d/a.md", "d/b.md", "d/c.md", "e/c.md"]
REFERENCES = st.sampled_from(
    [
        *("[[a]]", "![[b]]", "[[c]]", "[x](b.md)", "![[p.png]]", "[x](q%2Epdf)"),
        *('<img src="/d/r.gif">', '<a href="b.md">x</a>', '<a href="c.md">x</a>'),
    ]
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
    selected = select(files, files.__getitem__, Selection(), NOW)
    attachments, placeholders = files_in_use(selected, files)
    sent = {path: files[path] for path in attachments}
    sent |= {note.path: note.source for note in selected.notes}

    whole = render(files)
    assert render(sent | dict.fromkeys(placeholders, PLACEHOLDER)) == whole
    assert attachments == {asset.source_path for asset in whole.assets.values()}


def judged(files, **selection):
    """Returns the paths that are published at `NOW`, and those whose privacy is unknown."""
    files = {path: text.encode() for path, text in files.items()}
    selected = select(files, files.__getitem__, Selection.model_validate(selection), NOW)
    return [note.path for note in selected.notes], list(selected.unreadable)


def matter(*lines):
    return "\n".join(["---", *lines, "---", ""])


PUBLISHED, WITHHELD, UNKNOWN = (["a.md"], []), ([], []), ([], ["a.md"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (matter("publishDate: 2030-06-16"), WITHHELD),
        (matter("publishDate: 2030-06-15"), PUBLISHED),
        (matter("publish_date: 2030-06-15T12:30:00Z"), WITHHELD),
        (matter("pubDate: 2030-06-15 12:30:00 +0100"), PUBLISHED),
        (matter("published: 2031-01-01"), WITHHELD),
        (matter("publishDate: 2031-01-01", "publish: true"), WITHHELD),
        (matter("pubDate: Jul 08 2022"), PUBLISHED),
        (matter("pubDate: Jul 08 2031"), WITHHELD),
        (matter("pubDate: 01/07/2030"), UNKNOWN),
        (matter("publishDate: soon"), UNKNOWN),
        (matter("publishDate: soon", "draft: true"), WITHHELD),
        (
            matter("publishDate:", "expiryDate: ''", "published: true", "date: 2040-01-01"),
            PUBLISHED,
        ),
        (matter("expiryDate: 2030-06-15T12:00:00"), WITHHELD),
        (matter("EXPIRYDATE: 2030-06-16"), PUBLISHED),
        (matter("unpublishdate: 2001-01-01"), WITHHELD),
        ("+++\npublishDate = 2030-06-15T08:00:00-07:00\n+++\n", WITHHELD),
        ("+++\n[params]\ndraft = true\n+++\n", WITHHELD),
        ("+++\n[build]\nrender = 'link'\n+++\n", WITHHELD),
        ('\ufeff{\r\n  "ExpiryDate": "2001-01-01"\r\n}\r\nText', WITHHELD),
        ('{"params": {"draft": true}}\nText', WITHHELD),
        ('{"draft": false, "expiryDate": null}\nText', PUBLISHED),
        ("{{title}} and {a: b}", PUBLISHED),
    ],
)
def test_dates_and_nested_settings_count_in_every_form(text, expected):
    assert judged({"a.md": text}) == expected


def test_json_front_matter_is_not_shown():
    site = render({"a.md": '{"title": "Tides", "phone": "555-0100"}\n\nText'})
    assert b"<title>Tides" in site.files["n/a/index.html"]
    assert not any(b"555" in body for body in site.files.values())


@pytest.mark.parametrize("name", ["_index.md", "_Index.de.md"])
@pytest.mark.parametrize(
    "section",
    [
        matter("cascade: {draft: true}"),
        matter("Cascade:", "- {color: red}", "- {params: {draft: true}, target: {kind: page}}"),
        "+++\n[cascade.build]\nrender = 'never'\n+++\n",
        '{"cascade": {"publishDate": "2031-01-01"}}',
    ],
)
def test_a_section_keeps_back_all_that_is_under_it(name, section):
    files = {f"d/{name}": section, "d/a.md": "", "d/e/b.md": "", "dd/c.md": ""}
    assert judged(files) == judged(files, excludes=[f"d/{name}"]) == (["dd/c.md"], [])


def test_a_notes_own_setting_beats_the_one_that_it_inherits():
    files = {"_index.md": matter("cascade: {draft: true}"), "b.md": matter("draft:")}
    assert judged(files | {"a.md": matter("draft: false")}) == PUBLISHED


def test_only_a_cascade_that_cannot_be_read_puts_other_notes_in_doubt():
    files = {"a.md": "", "_index.md": matter("created: {{date}}")}
    assert judged(files, excludes=["_index"]) == PUBLISHED
    assert judged(files | {"_index.md": matter("cascade: {")}, excludes=["_index"]) == UNKNOWN


@pytest.mark.parametrize("mark", ["publish: true", "DG-Publish: 'yes'", "share: true", "public: 1"])
def test_a_vault_that_may_be_opt_in_needs_a_choice(mark):
    files = {"a.md": matter(mark), "diary.md": "", "draft.md": matter("draft: true")}
    with pytest.raises(
        RenderError, match=r"'a.md', and some are not: 'diary.md'\. .*--only-marked"
    ):
        judged(files)
    assert judged(files, onlyMarked=True) == judged(files, excludes=["diary"]) == PUBLISHED
    assert judged(files, onlyMarked=True, allNotes=True) == PUBLISHED
    assert judged(files, allNotes=True) == (["a.md", "diary.md"], [])


def test_a_mark_that_overrides_a_draft_flag_is_still_a_mark():
    files = {"a.md": matter("draft: true", "publish: true"), "b.md": ""}
    assert judged(files) == (["a.md", "b.md"], [])
    assert judged(files, onlyMarked=True) == PUBLISHED


@pytest.mark.parametrize("exclusion", ["Scans", "scans/", "**/scans/*", "scans/id.png"])
def test_an_excluded_attachment_is_not_published_nor_a_namesake_in_its_place(exclusion):
    files = {"a.md": "![[scans/id.png]] ![[id.png]] ![[b.png]]", "b.png": "b"}
    site = render(
        files | {"scans/id.png": "1", "x/id.png": "2"}, selection={"excludes": [exclusion]}
    )
    assert [asset.source_path for asset in site.assets.values()] == ["b.png"]
    assert {issue.id for issue in site.issues} == {"broken_link"}


@pytest.mark.parametrize(
    ("folder", "section"),
    [
        ("_drafts", ""),
        ("blog/_Drafts/trip", ""),
        ("logseq/bak", ""),
        ("d/e", matter("cascade: {draft: true}")),
        ("d", matter("cascade: {publishDate: 2999-01-01}")),
    ],
)
def test_an_attachment_is_as_private_as_the_notes_of_its_folder(folder, section):
    files = {"a.md": f'![[id.png]] <img src="{folder}/id.png"> ![[b.png]]', "b.png": "b"}
    site = render(files | {f"{folder}/id.png": "1", "d/_index.md": section})
    assert [asset.source_path for asset in site.assets.values()] == ["b.png"]


@pytest.mark.parametrize(
    "text",
    [
        *("[[SECRET]]", "![[SECRET]]", "[[d/SECRET#Plan]]", "[[d/SECRET|SECRET]]", "[[ secret ]]"),
        *("[SECRET](d/SECRET.md)", "[](d/SECRET.md)", "[SECRET scan.pdf](SECRET%20scan.pdf)"),
        *("![[SECRET scan.pdf|300]]", "![](<SECRET scan.pdf>)", '<img src="SECRET scan.pdf">'),
        *("# On [[SECRET]]", "a\n\n## [[SECRET]]\n## b", "- [ ] [[SECRET]]", "a^[See [[SECRET]].]"),
        *("|[[d/SECRET\\|SECRET]]|\n|-|", "> [!tip] [[SECRET]]", "[[SECRET twin]]"),
        *(matter("up: [[SECRET]]"), matter("description: 'On [[SECRET]]'")),
    ],
)
def test_no_link_shows_the_name_of_what_is_withheld(text):
    withheld = ["d/SECRET.md", "d/SECRET scan.pdf", "d/x/SECRET twin.md", "d/y/SECRET twin.md"]
    files = {"a.md": text, "b.md": "![[a]]"} | dict.fromkeys(withheld, "")
    site = render(files, properties=["up"], selection={"excludes": ["d"]})
    assert [name for name, data in site.files.items() if b"secret" in data.lower()] == []
    assert b"(not published)" in site.files["n/a/index.html"]


def test_a_label_some_code_and_a_link_to_no_file_keep_their_words():
    text = "[[i|A plan]] [*The* plan](i.md) [[j]] `x[[bin]]`\n\n    f[0](bin)"
    site = render({"a.md": text} | dict.fromkeys(["i.md", "bin.md"], matter("draft: true")))
    assert record(site, "n/a.json")["text"] == "A plan The plan j x[[bin]] f[0](bin)"


@pytest.mark.parametrize(
    "marked",
    [
        matter("publish: true", "publishDate: 2031-01-01"),
        matter("dg-publish: true", "expiryDate: 2001-01-01"),
        "title:: A page of Logseq\npublic:: true\n\n- Text",
    ],
)
def test_a_mark_counts_on_a_note_that_is_not_due_and_in_logseqs_form(marked):
    with pytest.raises(RenderError, match="--only-marked"):
        judged({"a.md": marked, "diary.md": ""})
