"""Where a page's head and body are, whether or not it spells their tags."""

import codecs
import re
from functools import cached_property

from gateway.render.content import Slot
from gateway.render.markup import DOCTYPE, EVERYTHING, UNCLOSED, Scanner, Token
from gateway.site.lookup import NOT_FOUND_PAGE

_CHARSET_WINDOW = 1024  # how far a browser looks for a <meta charset>
_OF_WHOLE_PAGES = {DOCTYPE, b"html", b"head", b"body", b"frameset", b"title", b"meta"}
_BEFORE_BODY = {
    *(DOCTYPE, b"html", b"head", b"/head", b"title", b"meta", b"base", b"link", b"style"),
    *(b"script", b"noscript", b"template", b"noframes", b"basefont", b"bgsound"),
}
_CHARSET = re.compile(rb"""charset\s*=\s*["']?([-\w]+)""", re.IGNORECASE)
_PROOF_OF_OWNERSHIP = re.compile(
    r"(google[0-9a-f]+|(yandex_|naver|pinterest-)[0-9a-f]+|baidu_verify_[-\w]+)\.html"
)
_ROOTS = Scanner(b"body", b"html")
_METAS = Scanner(b"meta")


def proves_ownership(path: str) -> bool:
    """Whether a search engine fetches the file, and expects the bytes that it handed out."""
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

    @property
    def is_fragment(self) -> bool:
        """Whether it looks like a part that a script fetches and puts into another page."""
        if self._path == NOT_FOUND_PAGE or self._path.rpartition("/")[2] == "index.html":
            return False
        if any(tag.name in _OF_WHOLE_PAGES for tag in (*self._head, self._after_head)):
            return False
        return all(tag.name not in (b"html", b"body") for tag in _ROOTS.tokens(self._page))

    @property
    def declares_utf8(self) -> bool:
        return bool(self._start) or self._charset[0].lower() in (b"utf-8", b"utf8")

    @property
    def has_body_tag(self) -> bool:
        return self._after_head.name == b"body"

    @property
    def has_frames(self) -> bool:
        return self._after_head.name == b"frameset"

    @property
    def policy(self) -> Token | None:
        """The <meta> with its Content Security Policy, which counts only in the head."""
        for tag in self._head:
            header = tag.attributes().get(b"http-equiv", b"") if tag.name == b"meta" else b""
            if header.lower() == b"content-security-policy":
                return tag
        return None

    def offset_of(self, slot: Slot) -> int | None:
        """Where something can be put in, or None if the page has no such place."""
        if slot == "head":
            return self._head_end()
        return self._body_start() if slot == "body-start" else self._body_end()

    def _head_end(self) -> int:
        end_tag = next((tag for tag in self._head if tag.name == b"/head"), self._after_head)
        return self._after_charset(end_tag.start)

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
        """Anything put before the declaration could push it out of a browser's sight."""
        return max(offset, self._charset[1])

    @cached_property
    def _charset(self) -> tuple[bytes, int]:
        """The encoding that a <meta> declares, and where that tag ends."""
        for tag in _METAS.tokens(self._page[:_CHARSET_WINDOW], self._start):
            if tag.name == b"meta" and (found := _CHARSET.search(tag.source)):
                return found[1], tag.end
        return b"", 0
