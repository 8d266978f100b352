import hashlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.render import content, css
from gateway.render.content import Content, parse_content, preimage
from gateway.render.errors import RenderError
from tests.render.contents import block, document, page, snippet, style_class


def styled(**style):
    return {"styleClasses": [style_class(**style)]}


def linking(href):
    return {"navigation": [{"label": "Go", "href": href}]}


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else 0


def refusal(json):
    with pytest.raises(RenderError) as refused:
        parse_content(json)
    return refused.value.message


def test_unknown_members_are_accepted_and_nothing_is_written_back():
    json = {"menus": [1], "codeSnippets": [snippet("a()", owner="ops")]}
    assert parse_content(json).code_snippets[0].code == "a()"
    assert json == {"menus": [1], "codeSnippets": [snippet("a()", owner="ops")]}


def test_a_disabled_snippet_is_still_code():
    assert parse_content({"codeSnippets": [snippet("", enabled=False)]}).has_code
    assert not parse_content(styled(color="red") | {"code_snippets": [snippet("a()")]}).has_code


def test_a_preimage_is_the_hash_of_canonical_json():
    canonical = '{"a":{"x":16,"y":[2,1]},"b":"é"}'.encode()
    hashed = preimage({"b": "é", "a": {"y": [2, 1], "x": 16.0}})
    assert hashed == hashlib.sha256(canonical).hexdigest()


@pytest.mark.parametrize(
    ("json", "start"),
    [
        ([], "The content: Input should be an object"),
        ({"codeSnippets": [snippet("", slot="footer")]}, "codeSnippets[0].slot: "),
        ({"codeSnippets": [snippet("", enabled="no")]}, "codeSnippets[0].enabled: "),
        ({"codeSnippets": [snippet("a"), snippet("b")]}, "codeSnippets: the id 'head' is used 2"),
        ({"codeSnippets": [snippet("a" * (content.MAX_TEXT + 1))]}, "codeSnippets[0].code: "),
        ({"codeSnippets": [snippet("", id=str(n)) for n in range(51)]}, "codeSnippets: List"),
        ({"styleClasses": [style_class(), style_class()]}, "styleClasses: the id 'card'"),
        ({"styleClasses": [style_class("a,body")]}, "styleClasses[0].targetKind: "),
        (styled(position="fixed"), "styleClasses[0].style.position: 'position' is not"),
        (styled(width=True), "styleClasses[0].style.width: a CSS value is"),
        (styled(width=1e9), "styleClasses[0].style.width: a CSS value is"),
        (styled(background="URL(a.png)"), "styleClasses[0].style.background: URL() is not"),
        ({"theme": {"bodyFont": "x</style>"}}, "theme.bodyFont: a CSS value may hold"),
        ({"seo": {"canonicalUrl": "javascript:a()"}}, "seo.canonicalUrl: "),
        (document(page("/../x")), "document.pages[0].value.slug: a slug is"),
        (document(page("/a"), page("a/")), "document: the slug '/a/' is used 2"),
        (document(page("/", block("text"), block("hero"))), "document: the id 'block' is used"),
        (
            document(page("/", block("hero", primaryAction={"label": "Go", "href": "data:,"}))),
            "document.pages[0].children[0].value.primaryAction.href: a link is",
        ),
        (nested(content.MAX_DEPTH + 1), "The content: it is nested over 32"),
        ({"x": [0] * content.MAX_VALUES}, "The content: it has over 100,000 values"),
        ({"x": "a" * content.MAX_CONTENT_BYTES}, "The content: it is over 1 MiB"),
        ({"x": 2**53}, "The content: it holds an unsafe number"),
        ({"\ud800": 1}, "The content: it holds an unsafe number or broken Unicode"),
    ],
)
def test_a_refusal_names_the_member_and_the_cause(json, start):
    assert refusal(json).startswith(start)


@pytest.mark.parametrize(
    "href", ["javascript:a()", " javascript:a()", "java\tscript:a()", "//host", "/\\host", "x:y"]
)
def test_a_link_is_to_the_site_or_has_a_harmless_scheme(href):
    assert refusal(linking(href)).startswith("navigation[0].href: a link is")


@pytest.mark.parametrize(
    "value",
    [
        *("red;top:0", "red}", "red!important", "a/*", "'open", "calc(1px", ")(", " ", "a\n"),
        *("u\\72l(a)", "image-set('a.png' 1x)", "calc(url(a))", "'(' url(a) ')'", "@import"),
    ],
)
def test_a_value_that_could_leave_its_rule_or_fetch_is_refused(value):
    assert refusal(styled(color=value)).startswith("styleClasses[0].style.color: ")


def test_a_rule_has_pixels_for_lengths_and_shorthands_first():
    style = {"marginTop": 0.5, "margin": 8, "opacity": 1, "fontFamily": '"Café", serif'}
    parsed = parse_content(styled(**style)).style_classes[0]
    assert css.rule(".card", parsed.style) == (
        '.card { margin: 8px; opacity: 1; font-family: "Caf\\0000e9 ", serif; margin-top: 0.5px; }'
    )


PIECES = [*"\"'()/*\\;{}<>@! \n,é", "url", "calc(", "rgb(1 2 3)", "red", "1px", "'a'", "</style>"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join))
def test_no_value_leaves_its_rule(value):
    try:
        style = parse_content(styled(color=value)).style_classes[0].style
    except RenderError:
        return
    rule = css.rule(".card", style)
    bare = re.sub(r"""\"[^"\n]*"|'[^'\n]*'""", "x", rule)
    while (fewer := re.sub(r"(?<!url)\([^();]*\)", "x", bare)) != bare:
        bare = fewer
    assert re.fullmatch(r"""\.card \{ color: [^;{}()"'\\@!]+; \}""", bare)
    assert "<" not in rule
    assert "/*" not in rule


def test_the_schema_states_the_properties_and_the_form_of_values():
    style = Content.model_json_schema()["$defs"]["StyleClass"]["properties"]["style"]
    assert style["propertyNames"]["enum"] == [*css.PROPERTIES]
    text, number = style["additionalProperties"]["anyOf"]
    assert (text["pattern"], text["maxLength"]) == (css.VALUE_PATTERN, 200)
    assert number == {"type": "number", "minimum": -100_000, "maximum": 100_000}
