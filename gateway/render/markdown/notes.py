"""One note: its front matter, read at once, and its Markdown, read only if it may be published."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

from markdown_it.token import Token

from gateway.render.errors import RenderError
from gateway.render.markdown import front_matter, syntax
from gateway.render.markdown.bounds import TooComplex
from gateway.render.markdown.comments import UnclearComment, without_comments
from gateway.render.markdown.front_matter import BadFrontMatter, Value
from gateway.render.markdown.options import MAX_NOTE_BYTES
from gateway.render.markdown.text import abridge, id_of, nfc, one_line

MAX_TITLE_BYTES = 512
MAX_LABEL_BYTES = 256
MAX_LABELS = 128

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_SAYS_PRIVATE = re.compile(
    r"""^[ \t]*["']?publish["']?[ \t]*[:=]+[ \t]*["']?(?:false|no|off|0)["']?[ \t]*(?:[#,].*)?$""",
    re.IGNORECASE | re.MULTILINE,
)


class Note:
    def __init__(self, path: str, source: bytes) -> None:
        self.path = nfc(path)
        self.id = id_of(path)
        self.sha256 = hashlib.sha256(source).hexdigest()
        with self._blamed():
            self.members, self._body = front_matter.split(self._decoded(source))

    @cached_property
    def is_private(self) -> bool:
        answer = str(self.members.get("publish", True)).strip().lower()
        if answer not in _YES + _NO:
            raise self._bad_member("publish", "true or false")
        return answer in _NO

    @cached_property
    def title(self) -> str:
        title = self._text("title") or self._first_heading() or self.id.rpartition("/")[2]
        return abridge(title or "Untitled", MAX_TITLE_BYTES)

    @cached_property
    def description(self) -> str:
        return self._text("description")

    @cached_property
    def type(self) -> str:
        return abridge(self._text("type"), MAX_LABEL_BYTES)

    @cached_property
    def aliases(self) -> list[str]:
        return self._labels("aliases", self._texts("aliases", self.members.get("aliases")))

    @cached_property
    def tags(self) -> list[str]:
        texts = self._texts("tags", self.members.get("tags"))
        return self._labels("tags", [tag.strip(" #") for text in texts for tag in text.split(",")])

    @cached_property
    def relations(self) -> list[tuple[str, str]]:
        """Each predicate, with a target as it is written."""
        relations = self.members.get("relations") or {}
        if not isinstance(relations, dict):
            raise self._bad_member("relations", "lines of `predicate: [note ids]`")
        return [
            (abridge(predicate, MAX_LABEL_BYTES), _unbracketed(target))
            for predicate, targets in relations.items()
            for target in self._texts("relations", targets)
        ]

    def parse(self) -> list[Token]:
        """Not kept: a whole vault's tokens take many times the memory of its text."""
        with self._blamed():
            tokens = syntax.parse(self._markdown)
        if any(token.type == "inline" and _SAYS_PRIVATE.search(token.content) for token in tokens):
            raise RenderError(
                "BAD_FRONT_MATTER",
                f"{self.path!r} has `publish: false` outside its front matter, which must come "
                "first, between two --- lines",
            )
        return tokens

    @cached_property
    def _markdown(self) -> str:
        return without_comments(nfc(self._body))

    def _decoded(self, source: bytes) -> str:
        if len(source) > MAX_NOTE_BYTES:
            raise self._bad(f"is over the {MAX_NOTE_BYTES // 1024} KiB that a note may have")
        if b"\0" in source:  # UTF-16 can pass for UTF-8, and its `publish: false` for text
            raise self._bad("has NUL bytes: save it as UTF-8")
        try:
            return io.TextIOWrapper(io.BytesIO(source), "utf-8-sig").read()
        except UnicodeDecodeError:
            raise self._bad("is not UTF-8: save it as UTF-8") from None

    def _first_heading(self) -> str:
        with self._blamed():
            for opening, heading in pairwise(syntax.parse_blocks(self._markdown)):
                if opening.type == "heading_open":
                    return syntax.plain_text(syntax.parse(f"# {one_line(heading.content)}"))
        return ""

    def _text(self, key: str) -> str:
        return ", ".join(self._texts(key, self.members.get(key)))

    def _texts(self, key: str, value: Value) -> list[str]:
        items = [item for item in front_matter.items(value) if item is not None]
        if any(isinstance(item, dict) for item in items):
            raise self._bad_member(key, "text: put a value that has a colon or braces in quotes")
        return [
            one_line(str(item).lower() if isinstance(item, bool) else str(item)) for item in items
        ]

    def _labels(self, key: str, texts: list[str]) -> list[str]:
        labels = list(dict.fromkeys(filter(None, texts)))
        if len(labels) > MAX_LABELS or any(len(text.encode()) > MAX_LABEL_BYTES for text in labels):
            raise self._bad_member(key, f"at most {MAX_LABELS} names of {MAX_LABEL_BYTES} bytes")
        return labels

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except BadFrontMatter as reason:
            message = f"The front matter of {self.path!r} {reason}"
            raise RenderError("BAD_FRONT_MATTER", message) from None
        except (TooComplex, UnclearComment) as reason:
            raise self._bad(str(reason)) from None

    def _bad(self, reason: str) -> RenderError:
        return RenderError("BAD_NOTE", f"{self.path!r} {reason}")

    def _bad_member(self, key: str, expected: str) -> RenderError:
        return RenderError("BAD_FRONT_MATTER", f"`{key}` in {self.path!r} must be {expected}")


def _unbracketed(target: str) -> str:
    link = syntax.WIKI_LINK.fullmatch(target)
    return link[2].partition("#")[0] if link else target
