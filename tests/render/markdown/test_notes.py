import pickle
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.render.errors import RenderError
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import MAX_NOTE_BYTES
from tests.render.markdown.vaults import render

NOTE = "---\ntitle: Café\ntags: [a, b]\n---\nTwo\nlines, [[café]].\n\n```\ncode\n```\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def note(text):
    return Note("folder/Some name.md", text.encode())


def refusal(source):
    with pytest.raises(RenderError, match=r"'bad\.md'") as caught:
        render({"bad.md": source})
    return pickle.loads(pickle.dumps(caught.value))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("café.md", "\ufeff" + NOTE),
        ("café.md", NOTE.replace("\n", "\r\n")),
        ("café.md", NOTE.replace("\n", "\r")),
        ("café.md", NOTE.replace("title", "Title").replace("tags", "TAGS")),
        ("café.md", "\n \n" + NOTE),
        ("café.md", NOTE.replace("---", "--- ")),
        ("café.MD", NOTE),
        (unicodedata.normalize("NFD", "café.md"), unicodedata.normalize("NFD", NOTE)),
    ],
)
def test_the_way_a_note_was_saved_changes_only_the_source_digest(path, text):
    files, expected = render({path: text}).files, render({"café.md": NOTE}).files
    del files["manifest.json"], expected["manifest.json"]
    assert files == expected


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("---\ntitle: 1.10\n---\n# Heading", "1.10"),
        ('---\ntitle: "\\ud83d\\ude00"\n---\n', "😀"),
        ("<!--\n# hidden\n-->\n# A *fine* [[x|day]]\ntext", "A fine day"),
        ("Underlined\n===", "Underlined"),
        ("Text first\n\n# Ingredients", "Some name"),
        ("## Ingredients", "Some name"),
        ("```\n# code\n```", "Some name"),
        ("+++\nTitle = 'From TOML'\ndate = 2024-01-05\n+++\n", "From TOML"),
        ("---\n---\ntext", "Some name"),
    ],
)
def test_the_title_is_the_member_or_a_leading_heading_or_the_file_name(text, title):
    assert note(text).title == title


def test_front_matter_is_yaml_1_2():
    members = note("---\na: no\nb: 2024-01-02\nc: 3\nd: &x [true, ~, .inf]\ne: *x\n---\n").members
    listed = [True, None, ".inf"]
    assert members == {"a": "no", "b": "2024-01-02", "c": 3, "d": listed, "e": listed}


def test_tags_may_be_one_line_of_text():
    assert note("---\ntags: '#a, b, a'\n---\n").tags == ["a", "b"]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ("a: 1\nb: c: d", "line 3"),
        ("publish:false", "space after the colon"),
        ("publish: maybe", "true or false"),
        ("publish:", "true or false"),
        ("Publish: false\npublish: true", "twice"),
        ("<<: {publish: false}", "merge key"),
        ("title: {a: b}", "in quotes"),
        ("relations: [a]", "predicate"),
        ('a: "\\ud800"', "invalid Unicode character"),
        ("a: \x01", "forbids"),
        ("a: &a [*a]", "nested"),
        pytest.param("a: " + "[" * 600, "nested", id="deep"),
        pytest.param("a: " + "x" * 40_000, "characters", id="long"),
        pytest.param(BOMB, "aliases", id="bomb"),
    ],
)
def test_unreadable_front_matter_is_refused_with_its_cause(members, cause):
    error = refusal(f"---\n{members}\n---\n")
    assert (error.code, cause in str(error)) == ("BAD_FRONT_MATTER", True), str(error)


@pytest.mark.parametrize(
    "text",
    [
        "---\npublish: false\nNo closing line",
        "# Title\n---\npublish: false\n---\n",
        "---\ntitle: A\n---\n---\npublish: false\n---\n",
        "+++\npublish: false\n+++\n",
        "title:: A page\npublic:: false\n",
        "<div>\ndraft: true\n</div>",
        "\u200b---\ntags:\n- a\npublish: no\n---\n",
    ],
)
def test_misplaced_front_matter_stops_the_publication(text):
    assert refusal(text).code == "BAD_FRONT_MATTER"


def test_a_note_may_show_front_matter_as_code():
    assert render({"a.md": "```yaml\npublish: false\n```"}).notes == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"caf\xe9", "UTF-8"),
        ("---\npublish: false\n---\n".encode("utf-16-le"), "UTF-8"),
        (b"x" * (MAX_NOTE_BYTES + 1), "256 KiB"),
        ("> " * 100 + "deep", "nested"),
        ("[[" * 100_000, "unclosed ["),
        ("[" * 30 + "*a" * 5000, "unclosed ["),
        ("[^1]: a\n\n" + "[^" * 100_000, "unclosed ["),
        ("|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100, "table cells"),
        (f"[a]: https://example.org/{'a' * 5000}\n\n" + "[a] " * 500, "link addresses"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_note_that_is_unreadable_or_out_of_proportion_is_refused(source, cause):
    error = refusal(source)
    assert (error.code, cause in str(error)) == ("BAD_NOTE", True), str(error)


PIECES = [
    *"\n\n\n []{}:,&*!|>%#?-'\"`\\aé",
    "title: ",
    "tags: ",
    "!!int ",
    "[[",
    "]]",
    "[^a]",
    "  ",
]


@given(*[st.lists(st.sampled_from(PIECES), max_size=20).map("".join)] * 2)
def test_any_text_is_rendered_or_refused_by_name(members, body):
    for text in (f"---\n{members}\n---\n", body):
        try:
            outcome = render({"a.md": text}).notes
        except RenderError as error:
            outcome = str(error).count("'a.md'")
        assert outcome == 1
