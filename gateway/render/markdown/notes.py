"""One note: what its front matter says, and the parts of its text."""

import io
import re
import textwrap
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from markdown_it.token import Token

from gateway.render.errors import RenderError
from gateway.render.markdown import front_matter, syntax
from gateway.render.markdown.bounds import FOOTNOTE, BadNote
from gateway.render.markdown.comments import line_starts, without_comments
from gateway.render.markdown.front_matter import BadFrontMatter, Value
from gateway.render.markdown.options import LANGUAGE_TAG, MAX_NOTE_BYTES
from gateway.render.markdown.prose import Heading, anchor_headings
from gateway.render.markdown.text import abridge, fold, id_of, letters_of, nfc, one_line

MAX_TITLE_BYTES = 512
MAX_LABEL_BYTES = 256
MAX_LABELS = 128

_LEADING_HEADING = re.compile(r"\s*+(?:#[ \t].*|.+\n {0,3}=+ *$)", re.MULTILINE)
_HTML_ID = re.compile(r"""\s(?:id|name)=["']?([^\s"'<>]{1,200})""")


class Part(NamedTuple):
    """A heading with all that is under it, or a block that has an id."""

    anchor: str
    start: int  # Offsets in the note's `markdown`.
    stop: int


class Note:
    """A Markdown file. Making one reads its front matter, and the rest is parsed on demand."""

    def __init__(self, path: str, source: bytes) -> None:
        self.path, self.id, self.source = nfc(path), id_of(path), source
        self.name = self.id.rpartition("/")[2]
        self.faults: list[RenderError] = []  # These matter only if the note is not private.
        self._references: dict[str, Any] = {}
        with self._errors_named():
            self.text = _decoded(source)
            self.members, self.body = front_matter.split(self.text)
        self.is_drawing = "excalidraw-plugin" in self.members
        lang = str(self.members.get("lang", ""))
        self.lang = lang if re.fullmatch(LANGUAGE_TAG, lang) else ""
        self._title = ", ".join(self._texts("title"))
        self.description = ", ".join(self._texts("description"))
        self.type = abridge(", ".join(self._texts("type")), MAX_LABEL_BYTES)
        self.aliases = self._labels("aliases", self._texts("aliases"))
        tags = ",".join(self._texts("tags")).split(",")
        self.tags = self._labels("tags", [tag.strip(" #") for tag in tags])
        self.relations = list(self._relations())

    @cached_property
    def title(self) -> str:
        return abridge(self.own_title or self.name or "Untitled", MAX_TITLE_BYTES)

    @cached_property
    def own_title(self) -> str:
        """The title that the author wrote, if any."""
        if self._title or not (heading := _LEADING_HEADING.match(self.markdown)):
            return self._title
        with self._errors_named():
            tokens = syntax.parse(heading[0], "note")
        return syntax.plain_text(tokens) if tokens and tokens[0].tag == "h1" else ""

    @cached_property
    def markdown(self) -> str:
        """The text without its comments. It is empty if the note is too long to be published."""
        with self._errors_named():
            return without_comments(nfc(self.body), "note") if self.fits else ""

    @property
    def fits(self) -> bool:
        return len(self.source) <= MAX_NOTE_BYTES

    def parse(self, excerpt: str | None = None) -> list[Token]:
        """Returns the tokens. They are not kept, since they take many times the text's memory."""
        references = self._references if excerpt is None else ChainMap({}, self._references)
        with self._errors_named():
            return syntax.parse(excerpt or self.markdown, "note", {"references": references})

    def blocks(self) -> list[Token]:
        """Returns the tokens of the blocks, whose inline text is not parsed."""
        with self._errors_named():
            return syntax.parse_blocks(self.markdown, "note")

    def part(self, fragment: str) -> Part | None:
        """Finds a heading by its text, by our anchor or GitHub's, or a block by its `^id`."""
        return self._parts.get(fold(fragment).strip()) or self._parts.get(letters_of(fragment))

    @cached_property
    def html_ids(self) -> set[str]:
        """The anchors that the author wrote in HTML."""
        return set(_HTML_ID.findall(self.markdown))

    def text_of(self, part: Part) -> str:
        """Returns a part's Markdown, after the footnotes that it needs."""
        texts = [textwrap.dedent(self.markdown[part.start : part.stop])]
        unused = dict(self._footnotes)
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
        tokens = self.parse()
        starts, headings = line_starts(self.markdown), anchor_headings(tokens)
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

    def _relations(self) -> Iterator[tuple[str, str]]:
        """Yields each predicate, with a target as it is written."""
        if not isinstance(relations := self.members.get("relations") or {}, dict):
            self.faults.append(self.bad_member("relations", "lines of `predicate: [note ids]`"))
            return
        for predicate, targets in relations.items():
            for target in self._texts("relations", [targets]):
                link = syntax.WIKI_LINK.fullmatch(target)
                yield abridge(predicate, MAX_LABEL_BYTES), link[2] if link else target

    def _texts(self, key: str, part: Value = None) -> list[str]:
        """Returns the items of a member, or of a part of it."""
        items = [it for it in front_matter.items(part or self.members.get(key)) if it is not None]
        if any(isinstance(item, dict) for item in items):
            expected = "text: put a value that has a colon or braces in quotes"
            self.faults.append(self.bad_member(key, expected))
        return list(map(as_text, items))

    def _labels(self, key: str, texts: list[str]) -> list[str]:
        labels = list(dict.fromkeys(filter(None, texts)))
        if len(labels) > MAX_LABELS or any(len(text.encode()) > MAX_LABEL_BYTES for text in labels):
            expected = f"at most {MAX_LABELS} names of {MAX_LABEL_BYTES} bytes"
            self.faults.append(self.bad_member(key, expected))
        return labels

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except BadFrontMatter as reason:
            message = f"The front matter of {self.path!r} {reason}"
            raise RenderError("BAD_FRONT_MATTER", message) from None
        except BadNote as reason:
            raise RenderError("BAD_NOTE", f"{self.path!r} {reason}") from None

    def bad_member(self, key: str, expected: str) -> RenderError:
        return RenderError("BAD_FRONT_MATTER", f"`{key}` in {self.path!r} must be {expected}")


def as_text(scalar: Value) -> str:
    return one_line(str(scalar).lower() if isinstance(scalar, bool) else str(scalar))


def _decoded(source: bytes) -> str:
    if b"\0" in source:  # UTF-16 can pass for UTF-8, and its `publish: false` for text.
        raise BadNote("has NUL bytes: save it as UTF-8")
    try:
        return io.TextIOWrapper(io.BytesIO(source), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise BadNote("is not UTF-8: save it as UTF-8") from None
