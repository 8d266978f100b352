import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.render.errors import RenderError
from gateway.render.markdown.options import MAX_NOTES, Selection
from gateway.site.globs import matcher
from tests.render.markdown.vaults import render, slugs

VAULT = {
    "a.md": "---\ntags: [One, two]\nrank: 1\n---\n[[b]] [[private]]",
    "d/b.md": "---\ntags: [one]\nrank: true\nrelations: {next: '[[c]]'}\n---\n",
    "d/e/c.md": "---\nmeta: {Kinds: [x, y]}\n---\n",
    "dd.md": "",
    "private.md": "---\npublish: false\ntags: [one]\n---\n[[dd]]",
}


def equals(path, value):
    return {"filters": [{"kind": "equals", "path": path, "value": value}]}


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, "a d/b d/e/c dd"),
        ({"includes": ["d", "private"]}, "d/b d/e/c"),
        ({"includes": ["a/", " ", "dd"]}, "dd"),
        ({"includes": ["a.md", "./d/e/"]}, "a d/e/c"),
        ({"includeGlobs": ["d/*.md", "?"]}, "a d/b"),
        ({"includeGlobs": ["**/c", "d*"]}, "d/e/c dd"),
        ({"tags": ["#ONE"]}, "a d/b"),
        ({"tags": ["one", "two"], "includes": ["dd"]}, "a dd"),
        (equals("Rank", 1), "a"),
        (equals("rank", True) | {"tags": ["one"]}, "d/b"),
        (equals("meta.Kinds", "y"), "d/e/c"),
        ({"from": {"note": "b", "direction": "in"}}, "a d/b"),
        ({"from": {"note": "b", "direction": "out"}}, "d/b d/e/c"),
        ({"from": {"note": "a"}}, "a d/b"),
        ({"from": {"note": "a", "depth": 8}}, "a d/b d/e/c"),
        ({"from": {"note": "a", "depth": 8}, "excludes": ["d/b"]}, "a"),
        ({"excludes": ["D/", "A.MD"]}, "dd"),
        ({"includes": ["d"], "excludeGlobs": ["D/E/**"]}, "d/b"),
        ({"excludes": ["d/*"]}, "a dd"),
        ({"excludes": ["*c.md"]}, "a d/b dd"),
        ({"excludeGlobs": ["d/*"]}, "a dd"),
        ({"excludes": ["\uff24\uff0f", "\uff41"]}, "dd"),
    ],
)
def test_selectors_add_up_and_then_exclusions_remove(selection, expected):
    assert slugs(render(VAULT, selection=selection)) == expected.split()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"selection": {"includes": ["typo"]}}, "EMPTY_SELECTION"),
        ({"selection": {"from": {"note": "private"}}}, "BAD_SELECTION"),
        ({"index": "private.md"}, "BAD_INDEX"),
    ],
)
def test_naming_what_cannot_be_published_fails(options, code):
    with pytest.raises(RenderError) as caught:
        render(VAULT, **options)
    assert caught.value.code == code


@pytest.mark.parametrize("member", ["excludes", "excludeGlobs"])
@pytest.mark.parametrize("slip", ["draft", "drafts", "Draft/*", "blog/draft/**", "blog/drafst"])
def test_an_exclusion_that_nearly_matches_is_refused(member, slip):
    with pytest.raises(RenderError) as caught:
        render({"a.md": "", "blog/drafts/b.md": ""}, selection={member: [slip]})
    assert f"{slip!r} matches no note, but nearly matches 'blog/drafts/'" in caught.value.message


def test_an_exclusion_that_matches_nothing_is_a_warning():
    (issue,) = render({"a.md": "", "drafts/b.md": ""}, selection={"excludes": ["diary"]}).issues
    assert (issue.severity, issue.detail) == ("warning", "The exclusion 'diary' matches no note.")


def test_one_error_names_every_note_whose_privacy_is_unknown():
    files = {f"{n}.md": "---\ncreated: {{date}}\n---\n" for n in range(28)}
    files |= {"latin.md": b"caf\xe9", "odd.md": "a %% b"}
    with pytest.raises(RenderError) as caught:
        render(files | {"fine.md": ""})
    assert sorted(re.findall(r"'(\w+\.md)'", caught.value.message)) == sorted(files)


@pytest.mark.parametrize("selection", [{"includes": ["a"]}, {"from": {"note": "a"}}])
def test_limits_apply_after_selection(selection):
    files = {f"{n}.md": "" for n in range(MAX_NOTES + 1)} | {"long.md": "x" * 2**20}
    assert slugs(render(files | {"a.md": ""}, selection=selection)) == ["a"]


def test_a_note_excluded_by_path_is_never_read():
    files = {"a.md": "", "templates/day.md": "---\ndate: {{date}}\n---\n"}
    assert slugs(render(files, selection={"excludes": ["templates"]})) == ["a"]


@pytest.mark.parametrize(
    "selection",
    [
        {"repositoryScopes": ["a"]},
        {"exclude_globs": ["a"]},
        {"excludes": "a"},
        {"excludes": ["a"] * 65},
        {"filters": [{"kind": "exists", "path": "a"}]},
        {"from": {"note": "a", "depth": 9}},
    ],
)
def test_a_selector_that_is_not_understood_is_invalid(selection):
    with pytest.raises(ValidationError):
        Selection.model_validate(selection)


def matches_slowly(glob, path):
    if not glob or not path:
        return not glob and not path
    if glob[0] == "**":
        skips = range(len(path) + 1)
        return len(glob) == 1 or any(matches_slowly(glob[1:], path[n:]) for n in skips)
    return fnmatchcase(path[0], glob[0]) and matches_slowly(glob[1:], path[1:])


@given(
    st.lists(st.just("**") | st.text("ab*?", min_size=1, max_size=4), min_size=1, max_size=4),
    st.lists(st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=4), min_size=9),
)
def test_globs_agree_with_a_plain_search(glob, paths):
    matches = matcher(["/".join(glob)])
    for path in paths:
        assert matches("/".join(path)) == matches_slowly(glob, path)


def test_globs_that_would_backtrack_for_ever_finish():
    matches = matcher(["*a" * 100 + "b", "**/a/" * 60 + "b"])
    assert not matches("a" * 400)
    assert not matches("a/" * 200 + "a")


def test_globs_too_long_for_the_vault_are_refused():
    files = {f"{'a' * 400}{number}.md": "" for number in range(100)}
    with pytest.raises(RenderError, match="Too many long globs"):
        render(files, selection={"excludeGlobs": ["*" + "a" * 500] * 64})
