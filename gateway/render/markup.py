"""Finds the tags of a page, and its head and body, where a browser finds them.

The scanner follows the HTML standard's tokenizer (section 13.2.5), for any encoding that extends
ASCII. `html.parser` needs text, so it cannot say at which byte a tag is, and it is much slower.
"""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

Slot = Literal["head", "body-start", "body-end"]

TEXT = b"#text"
DOCTYPE = b"#doctype"
UNCLOSED = b"#unclosed"  # This tag, comment or element would swallow whatever is put after it.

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

_CHARSET_WINDOW = 1024  # A browser looks this far for a <meta charset>.
_OF_WHOLE_PAGES = {DOCTYPE, b"html", b"head", b"body", b"frameset", b"title", b"meta"}
_BEFORE_BODY = {
    *(DOCTYPE, b"html", b"head", b"/head", b"title", b"meta", b"base", b"link", b"style"),
    *(b"script", b"noscript", b"template", b"noframes", b"basefont", b"bgsound"),
}
_CHARSET = re.compile(rb"""charset\s*=\s*["']?([-\w]+)""", re.IGNORECASE)
_PROOF_OF_OWNERSHIP = re.compile(
    r"(google[0-9a-f]+|(yandex_|naver|pinterest-)[0-9a-f]+|baidu_verify_[-\w]+)\.html"
)


class Token(NamedTuple):
    name: bytes  # In lower case. An end tag's starts with a slash.
    start: int
    end: int  # An element of raw text is one token, which ends after its end tag.
    source: bytes = b""  # The text of its attributes.
    raw_text: slice = slice(0)

    def attributes(self) -> dict[bytes, bytes]:
        return attributes_of(self.source)


def attributes_of(source: bytes) -> dict[bytes, bytes]:
    """Returns a tag's attributes. Of two with one name the first counts, as in a browser."""
    found = reversed(_ATTRIBUTE.findall(source))
    return {name.lower(): double or single or bare for name, double, single, bare in found}


class Scanner:
    """Finds tags. Given names, it skips most others and all text within the regex engine."""

    def __init__(self, *names: bytes) -> None:
        stops = b"|".join((*names, _RAW_TEXT, _NESTING))
        other_tag = rb"<(?!/?(?:%s)[\s/>])/?[a-z][^\s/>]*+%s>" % (stops, _ATTRIBUTES)
        # The bound keeps the engine's stack small.
        run = rb"(?:[^<]++|%s|%s|<(?![a-z!?/])){0,500}" % (other_tag, _COMMENT)
        self._skip = re.compile(run if names else b"", re.IGNORECASE | re.DOTALL)

    def tokens(self, page: bytes, position: int = 0) -> Iterator[Token]:
        """Yields all but comments, white space and the inert inside of a <template>."""
        templates: list[int] = []  # The offsets of the open ones.
        drawings = 0  # In SVG and MathML, `<style/>` is closed and <title> is not the page's.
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
_ROOTS = Scanner(b"body", b"html")
_METAS = Scanner(b"meta")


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
    """Finds the end tag. After `<!--` and then `<script`, the next `</script` is only text."""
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


def proves_ownership(path: str) -> bool:
    """Returns whether a search engine expects the file to have the bytes that it handed out."""
    return bool(_PROOF_OF_OWNERSHIP.fullmatch(path))


def is_utf16(page: bytes) -> bool:
    return page.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


class Outline:
    def __init__(self, path: str, page: bytes) -> None:
        self._path = path
        self._page = page
        self._start = len(codecs.BOM_UTF8) if page.startswith(codecs.BOM_UTF8) else 0
        self._head: list[Token] = []
        self._after_head = Token(b"", len(page), len(page))
        for token in EVERYTHING.tokens(page, self._start):
            if token.name not in _BEFORE_BODY:
                self._after_head = token
                break
            self._head.append(token)
        self.has_body_tag = self._after_head.name == b"body"
        self.has_frames = self._after_head.name == b"frameset"

    @property
    def is_fragment(self) -> bool:
        """Whether it looks like a part that a script fetches and puts into another page."""
        if self._path == "404.html" or self._path.rpartition("/")[2] == "index.html":
            return False
        if any(tag.name in _OF_WHOLE_PAGES for tag in (*self._head, self._after_head)):
            return False
        return all(tag.name not in (b"html", b"body") for tag in _ROOTS.tokens(self._page))

    @property
    def declares_utf8(self) -> bool:
        return bool(self._start) or self._charset[0].lower() in (b"utf-8", b"utf8")

    @property
    def policy(self) -> Token | None:
        """The <meta> with its Content Security Policy, which counts only in the head."""
        for tag in self._head:
            header = tag.attributes().get(b"http-equiv", b"") if tag.name == b"meta" else b""
            if header.lower() == b"content-security-policy":
                return tag
        return None

    def offset_of(self, slot: Slot) -> int | None:
        """Returns where something can be put in, or None if the page has no such place."""
        if slot == "head":
            end_tag = next((tag for tag in self._head if tag.name == b"/head"), self._after_head)
            return self._after_charset(end_tag.start)
        return self._body_start() if slot == "body-start" else self._body_end()

    def _body_start(self) -> int | None:
        first = self._after_head
        if self.has_frames or first.name == UNCLOSED:
            return None
        return self._after_charset(first.end if self.has_body_tag else first.start)

    def _body_end(self) -> int | None:
        if (start := self._body_start()) is None:
            return None
        last = {token.name: token.start for token in _ROOTS.tokens(self._page, start)}
        end = None if UNCLOSED in last else len(self._page)
        return last.get(b"/body", last.get(b"/html", end))

    def _after_charset(self, offset: int) -> int:
        """Moves an offset past the declaration, which must stay within a browser's sight."""
        return max(offset, self._charset[1])

    @cached_property
    def _charset(self) -> tuple[bytes, int]:
        """The encoding that a <meta> declares, and where that tag ends."""
        for tag in _METAS.tokens(self._page[:_CHARSET_WINDOW], self._start):
            if tag.name == b"meta" and (found := _CHARSET.search(tag.source)):
                return found[1], tag.end
        return b"", 0
