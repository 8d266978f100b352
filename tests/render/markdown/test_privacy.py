"""An excluded note can be rewritten at will without changing one byte of the site."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.render.markdown.vaults import render, slugs

PUBLIC = ["index", "a", "d/b", "d/c"]
NAMES = st.sampled_from([*PUBLIC, "b", "SECRET-id", "SECRET-title", "SECRET-alias"])
FORMS = ["[[{}|label]]", "![[{}|label]]", "[[{}#part|label]]", "[label]({}.md)", "![label]({}.md)"]
LINKS = st.lists(st.builds(str.format, st.sampled_from(FORMS), NAMES), max_size=4).map(" ".join)
PUBLIC_NOTE = st.builds(
    "---\ntags: [t]\nrelations: {{sees: [{}]}}\nup: [[{}]]\nnext: '[[{}]]'\n---\n{}".format,
    *(NAMES, NAMES, NAMES, LINKS),
)
SECRET_REST = st.builds(
    "title: {}\naliases: [SECRET-alias, {}]\ntags: [t, SECRET-tag]\nrelations: {{SECRET: [{}]}}\n"
    "---\nSECRET text ![](SECRET.png) {}".format,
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
    st.sampled_from([("", {"excludes": ["D/secret-id.md"]}), ("", {"excludeGlobs": ["**/SEC*"]})]),
)
SELECTIONS = st.sampled_from(
    [{}, {"tags": ["t"]}, {"includes": ["d"]}, {"from": {"note": "a", "depth": 3}}]
)


@settings(max_examples=80)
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


@given(rest=SECRET_REST, note=PUBLIC_NOTE)
def test_a_note_that_nothing_selects_is_as_private(rest, note):
    selection = {"includes": ["a"]}
    site = render({"a.md": note, "b.md": f"---\n{rest}", "SECRET.png": "x"}, selection=selection)
    assert site == render({"a.md": note, "b.md": ""}, selection=selection)
    assert slugs(site) == ["a"]
