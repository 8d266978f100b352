"""Finds tags in HTML where a browser finds them, in one pass over the bytes.

It follows the HTML standard's tokenizer (section 13.2.5), for any encoding that extends ASCII.
`html.parser` needs text, so it cannot say at which byte a tag is, and it is many times slower.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

TEXT = b"#text"
DOCTYPE = b"#doctype"
UNCLOSED = b"#unclosed"  # a tag, a comment or an element that swallows whatever is put after it

_RAW_TEXT = b"script|style|title|textarea|noscript|iframe|noembed|noframes|xmp|plaintext"
_NESTING = b"template|svg|math"
_ATTRIBUTES = rb"""(?>(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))*)"""
_COMMENT = rb"<!--(?:-?>|.*?--!?>)"
_TOKEN = re.compile(
    rb"<(?P<name>/?[a-z][^\s/>]*+)(?P<attributes>%s)>"
    rb"|(?P<doctype><!doctype[^>]*+>)"
    rb"|(?P<nothing>\s++|%s|<(?:!(?!--)|\?|/(?![a-z]))[^>]*+>)"
    rb"|(?P<unclosed><[a-z!?/].*)"
    rb"|.[^<]*+" % (_ATTRIBUTES, _COMMENT),
    re.IGNORECASE | re.DOTALL,
)
_ATTRIBUTE = re.compile(rb"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_END_TAGS = {
    name: re.compile(rb"</%s(?=[\s/>])" % name, re.IGNORECASE) for name in _RAW_TEXT.split(b"|")
}
_IN_SCRIPT = re.compile(rb"<!(?=--)|-->|</?script(?=[\s/>])", re.IGNORECASE)


class Token(NamedTuple):
    name: bytes  # in lower case; an end tag's starts with a slash
    start: int
    end: int  # an element of raw text is one token, which ends after its end tag
    source: bytes = b""  # of its attributes
    raw_text: slice = slice(0)

    def attributes(self) -> dict[bytes, bytes]:
        """The first of two with one name counts."""
        found = reversed(_ATTRIBUTE.findall(self.source))
        return {name.lower(): double or single or bare for name, double, single, bare in found}


class Scanner:
    """Given names, it passes over most other tags and all text without leaving the regex engine."""

    def __init__(self, *names: bytes) -> None:
        stops = b"|".join((*names, _RAW_TEXT, _NESTING))
        other_tag = rb"<(?!/?(?:%s)[\s/>])/?[a-z][^\s/>]*+%s>" % (stops, _ATTRIBUTES)
        # The bound keeps the engine's stack small.
        run = rb"(?:[^<]++|%s|%s|<(?![a-z!?/])){0,500}" % (other_tag, _COMMENT)
        self._skip = re.compile(run if names else b"", re.IGNORECASE | re.DOTALL)

    def tokens(self, page: bytes, position: int = 0) -> Iterator[Token]:
        """Leaves out comments, white space and what is inside a <template>, which is inert."""
        templates: list[int] = []  # where each open one starts
        drawings = 0  # in SVG and MathML, `<style/>` is closed and <title> is not the page's
        while found := _TOKEN.match(page, self._next_stop(page, position)):
            position = found.end()
            if found.lastgroup == "nothing":
                continue
            token = _token_of(found)
            name, is_empty = token.name, token.source.endswith(b"/")
            if name in _END_TAGS and not (drawings and is_empty):
                token = _with_raw_text(page, token)
                position = token.end
            if not (templates or (drawings and token.name == b"title")):
                yield token
            if name == b"template":
                templates.append(token.start)
            elif name == b"/template":
                del templates[-1:]
            elif name in (b"svg", b"math", b"/svg", b"/math") and not is_empty:
                drawings = max(0, drawings + (-1 if name.startswith(b"/") else 1))
        if templates:
            yield Token(UNCLOSED, templates[0], len(page))

    def _next_stop(self, page: bytes, position: int) -> int:
        skipped = self._skip.match(page, position)
        return skipped.end() if skipped else position


EVERYTHING = Scanner()


def _token_of(found: re.Match[bytes]) -> Token:
    if name := found["name"]:
        return Token(name.lower(), *found.span(), found["attributes"])
    kind = {"doctype": DOCTYPE, "unclosed": UNCLOSED}.get(found.lastgroup or "", TEXT)
    return Token(kind, *found.span())


def _with_raw_text(page: bytes, tag: Token) -> Token:
    if tag.name == b"script":
        closing = _script_end(page, tag.end)
    else:
        closing = None if tag.name == b"plaintext" else _END_TAGS[tag.name].search(page, tag.end)
    end_tag = closing and _TOKEN.match(page, closing.start())
    if not end_tag or not end_tag["name"]:
        return Token(UNCLOSED, tag.start, len(page))
    return tag._replace(end=end_tag.end(), raw_text=slice(tag.end, end_tag.start()))


def _script_end(page: bytes, start: int) -> re.Match[bytes] | None:
    """After `<!--` and then `<script`, the next `</script` belongs to the script's text."""
    in_comment = in_inner_script = False
    for found in _IN_SCRIPT.finditer(page, start):
        match found[0].lower():
            case b"<!":
                in_comment = True
            case b"-->":
                in_comment = in_inner_script = False
            case b"<script":
                in_inner_script = in_comment
            case _ if in_inner_script:
                in_inner_script = False
            case _:
                return found
    return None
