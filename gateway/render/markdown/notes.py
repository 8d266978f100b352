"""One note: what its front matter says, and the parts of its text."""

import io
import re
import textwrap
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from markdown_it.token import Token

from gateway.render.errors import RenderError
from gateway.render.markdown import front_matter, syntax
from gateway.render.markdown.bounds import FOOTNOTE
from gateway.render.markdown.comments import without_comments
from gateway.render.markdown.front_matter import BadFrontMatter, Value
from gateway.render.markdown.options import MAX_NOTE_BYTES
from gateway.render.markdown.prose import Heading, anchor_headings
from gateway.render.markdown.text import (
    BadNote,
    UniqueNames,
    abridge,
    fold,
    id_of,
    letters_of,
    line_starts,
    nfc,
    one_line,
)

MAX_TITLE_BYTES = 512
MAX_LABEL_BYTES = 256
MAX_LABELS = 128

_HTML_ID = re.compile(r"""\s(?:id|name)=["']?([^\s"'<>]{1,200})""")


class Part(NamedTuple):
    """A heading with all that is under it, or a block that has an id."""

    anchor: str
    start: int  # Offsets in the note's `markdown`.
    stop: int


class Note:
    """A Markdown file. Making one reads its front matter, and the rest is parsed on demand."""

    def __init__(self, path: str, source: bytes) -> None:
        self.path = nfc(path)
        self.id = id_of(path)
        self.source = source
        self.is_too_long = len(source) > MAX_NOTE_BYTES
        self._references: dict[str, Any] = {}
        with self._errors_named():
            self.members, self.body = front_matter.split(self.decoded())

    def check(self) -> None:
        """Raises an error if a member, or the extent of a comment, is unclear."""
        self._text("title")
        _ = self.is_too_long or self.markdown
        _ = self.description, self.type, self.aliases, self.tags, self.relations

    @cached_property
    def title(self) -> str:
        return abridge(self.own_title or self.name or "Untitled", MAX_TITLE_BYTES)

    @cached_property
    def own_title(self) -> str:
        """The title that the author wrote, if any."""
        return self._text("title") or self._leading_heading()

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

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
            raise self.bad_member("relations", "lines of `predicate: [note ids]`")
        return [
            (abridge(predicate, MAX_LABEL_BYTES), _unbracketed(target))
            for predicate, targets in relations.items()
            for target in self._texts("relations", targets)
        ]

    @cached_property
    def markdown(self) -> str:
        """The text without its front matter and its comments."""
        if self.is_too_long:
            raise self._bad(f"is over the {MAX_NOTE_BYTES // 1024} KiB that a note may have")
        with self._errors_named():
            return without_comments(nfc(self.body), "note")

    def parse(self, excerpt: str | None = None) -> list[Token]:
        """Returns the tokens. They are not kept, since they take many times the text's memory."""
        with self._errors_named():
            if excerpt is None:
                return syntax.parse(self.markdown, "note")
            return syntax.parse(excerpt, "note", {"references": ChainMap({}, self._references)})

    def blocks(self) -> list[Token]:
        """Returns the tokens of the blocks, whose inline text is not parsed."""
        with self._errors_named():
            return syntax.parse_blocks(self.markdown, "note")

    def part(self, fragment: str) -> Part | None:
        """Finds a heading by its text, by our anchor or GitHub's, or a block by its `^id`."""
        parts = self._parts
        return parts.get(fold(fragment).strip()) or parts.get(letters_of(fragment))

    @cached_property
    def html_ids(self) -> set[str]:
        """The anchors that the author wrote in HTML."""
        return set(_HTML_ID.findall(self.markdown))

    def text_of(self, part: Part) -> str:
        """Returns a part's Markdown, after the footnotes that it needs."""
        texts, unused = (
            [textwrap.dedent(self.markdown[part.start : part.stop])],
            {**self._footnotes},
        )
        for text in texts:  # A footnote may have footnotes, so the list grows.
            texts += [unused.pop(name) for name in FOOTNOTE.findall(text) if name in unused]
        return "\n".join(reversed(texts))

    @cached_property
    def _footnotes(self) -> dict[str, str]:
        starts, found = line_starts(self.markdown), {}
        for token in self.blocks() if "]:" in self.markdown else ():
            if token.type == "footnote_reference_open" and token.map:
                text = self.markdown[starts[token.map[0]] : starts[token.map[1]]]
                found[f"[^{token.meta['label']}]"] = text[text.index("[^") :] + "\n"
        return found

    @cached_property
    def _parts(self) -> dict[str, Part]:
        with self._errors_named():
            tokens = syntax.parse(self.markdown, "note", {"references": self._references})
        starts, headings = line_starts(self.markdown), anchor_headings(tokens, UniqueNames())
        parts = {
            name: Part(name, starts[token.map[0]], starts[token.map[1]])
            for token in tokens
            if (name := str(token.attrs.get("id"))).startswith("^") and token.map
        }
        ends, above = dict[Heading, int](), list[Heading]()
        for heading in headings:
            while above and above[-1].tag >= heading.tag:
                ends[above.pop()] = heading.line
            above.append(heading)
        # The exact spellings come first, so that they win over the loose ones.
        names = [(each.anchor, each) for each in headings]
        names += [(fold(each.text), each) for each in headings]
        repeats = Counter[str]()
        for heading in headings:
            if letters := letters_of(heading.text):
                names.append((f"{letters}{repeats[letters] or ''}", heading))
                repeats[letters] += 1
        for name, each in names:
            parts.setdefault(name, Part(each.anchor, starts[each.line], starts[ends.get(each, -1)]))
        return parts

    def decoded(self) -> str:
        """Returns the whole file, without a BOM and with plain line ends."""
        if b"\0" in self.source:  # UTF-16 can pass for UTF-8, and its `publish: false` for text.
            raise self._bad("has NUL bytes: save it as UTF-8")
        try:
            return io.TextIOWrapper(io.BytesIO(self.source), "utf-8-sig").read()
        except UnicodeDecodeError:
            raise self._bad("is not UTF-8: save it as UTF-8") from None

    def _leading_heading(self) -> str:
        if self.is_too_long:  # That is an error only if the note is selected.
            return ""
        start = self.markdown.lstrip("\n").partition("\n\n")[0]
        if "#" not in start and "=" not in start:
            return ""
        with self._errors_named():
            opening, text = next(pairwise(syntax.parse_blocks(start, "note")), (None, None))
            if not (opening and text and opening.tag == "h1"):
                return ""
            return syntax.plain_text(syntax.parse(f"# {one_line(text.content)}", "note"))

    def _text(self, key: str) -> str:
        return ", ".join(self._texts(key, self.members.get(key)))

    def _texts(self, key: str, value: Value) -> list[str]:
        items = [item for item in front_matter.items(value) if item is not None]
        if any(isinstance(item, dict) for item in items):
            raise self.bad_member(key, "text: put a value that has a colon or braces in quotes")
        return list(map(as_text, items))

    def _labels(self, key: str, texts: list[str]) -> list[str]:
        labels = list(dict.fromkeys(filter(None, texts)))
        if len(labels) > MAX_LABELS or any(len(text.encode()) > MAX_LABEL_BYTES for text in labels):
            raise self.bad_member(key, f"at most {MAX_LABELS} names of {MAX_LABEL_BYTES} bytes")
        return labels

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except BadFrontMatter as reason:
            message = f"The front matter of {self.path!r} {reason}"
            raise RenderError("BAD_FRONT_MATTER", message) from None
        except BadNote as reason:
            raise self._bad(str(reason)) from None

    def _bad(self, reason: str) -> RenderError:
        return RenderError("BAD_NOTE", f"{self.path!r} {reason}")

    def bad_member(self, key: str, expected: str) -> RenderError:
        return RenderError("BAD_FRONT_MATTER", f"`{key}` in {self.path!r} must be {expected}")


def as_text(scalar: Value) -> str:
    return one_line(str(scalar).lower() if isinstance(scalar, bool) else str(scalar))


def _unbracketed(target: str) -> str:
    link = syntax.WIKI_LINK.fullmatch(target)
    return link[2] if link else target
