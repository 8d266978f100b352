"""One note: whether it is private, what its front matter says, and the parts of its text."""

import hashlib
import io
import re
import textwrap
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from markdown_it.token import Token

from gateway.render.errors import RenderError
from gateway.render.markdown import front_matter, syntax
from gateway.render.markdown.bounds import TooComplex
from gateway.render.markdown.comments import UnclearComment, without_comments
from gateway.render.markdown.front_matter import BadFrontMatter, Value
from gateway.render.markdown.options import MAX_NOTE_BYTES
from gateway.render.markdown.prose import anchor_headings
from gateway.render.markdown.text import (
    UniqueNames,
    abridge,
    fold,
    id_of,
    is_word_character,
    nfc,
    one_line,
)

MAX_TITLE_BYTES = 512
MAX_LABEL_BYTES = 256
MAX_LABELS = 128

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# These are the ways in which other publishing tools keep a note back.
_PRIVATE_IF_SET = ("draft", "isdraft", "private", "password")
_PRIVATE_IF_NO = ("published", "public", "share", "dg-publish")
_PRIVATE_STATES = ("draft", "private", "unpublished")
_STATE_KEYS = ("status", "visibility")
_HTML_ID = re.compile(r"""\s(?:id|name)=["']?([^\s"'<>]{1,200})""")
_PRIVATE_FOLDER = re.compile(
    r"(?:\A|/)(?:_drafts|\.trash|\.stversions|logseq/(?:bak|version-files|\.recycle))/"
)


def _line_with(keys: tuple[str, ...], values: tuple[str, ...]) -> str:
    """A pattern for a setting as YAML, TOML, JSON or Logseq writes it."""
    key, value = (f"""["']?(?:{"|".join(names)})["']?""" for names in (keys, values))
    start = r"^[ \t]*+(?:- |\{(?:.*?,)??[ \t]*+)?"
    return rf"(?im:{start}({key}[ \t]*[:=]+[ \t]*{value})[ \t]*(?:[#,}}].*)?$)"


_SAYS_DO_NOT_PUBLISH = re.compile(_line_with(("publish",), _NO))
_SAYS_PRIVATE = re.compile(
    f"{_line_with(('publish', *_PRIVATE_IF_NO), _NO)}|{_line_with(_PRIVATE_IF_SET, _YES)}"
)
_STATES_PRIVATE = re.compile(_line_with(_STATE_KEYS, _PRIVATE_STATES))


class Part(NamedTuple):
    """A heading with all that is under it, or a block that has an id."""

    anchor: str
    lines: slice


class Note:
    """Making one reads its front matter. Its Markdown is parsed only if it may be published."""

    def __init__(self, path: str, source: bytes) -> None:
        self.path = nfc(path)
        self.id = id_of(path)
        self.sha256 = hashlib.sha256(source).hexdigest()
        self.is_too_long = len(source) > MAX_NOTE_BYTES
        self._references: dict[str, Any] = {}
        with self._errors_named():
            self.members, self._body = front_matter.split(self._decoded(source))

    @cached_property
    def privacy(self) -> str | None:
        """Why the note is private, if it is. This raises an error if that is unclear."""
        if "publish" in self.members:
            if (publish := str(self.members["publish"]).strip().lower()) not in _YES + _NO:
                raise self._bad_member("publish", "true or false")
            if publish in _NO:
                return "`publish` in its front matter"
            self._refuse_misplaced(_SAYS_DO_NOT_PUBLISH)
            return None
        for key, value in self.members.items():
            if any(_keeps_back(key, item) for item in front_matter.items(value)):
                return f"`{key}` in its front matter"
        if reason := folder_privacy(self.path):
            return reason
        self._refuse_misplaced(_SAYS_PRIVATE)
        # Pelican's header has no --- lines. Further down, `Status: draft` is ordinary prose.
        if _STATES_PRIVATE.search(self._body):
            header = self.markdown.lstrip().partition("\n\n")[0]
            if not header.startswith(("#", "```", "~~~")):
                self._refuse_setting(_STATES_PRIVATE.search(header))
        return None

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
            raise self._bad_member("relations", "lines of `predicate: [note ids]`")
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
            return without_comments(nfc(self._body), "note")

    def parse(self, excerpt: str | None = None) -> list[Token]:
        """The tokens are not kept, because a vault's would take many times its size in memory."""
        with self._errors_named():
            if excerpt is None:
                return syntax.parse(self.markdown, "note")
            return syntax.parse(excerpt, "note", {"references": ChainMap({}, self._references)})

    def part(self, fragment: str) -> Part | None:
        """Finds a heading by its text, by our anchor or GitHub's, or a block by its `^id`."""
        parts = self._parts
        return parts.get(fold(fragment).strip()) or parts.get(_letters_of(fragment))

    @cached_property
    def html_ids(self) -> set[str]:
        """The anchors that the author wrote in HTML."""
        return set(_HTML_ID.findall(self.markdown))

    def text_of(self, part: Part) -> str:
        return textwrap.dedent("\n".join(self._lines[part.lines]))

    def length_of(self, part: Part) -> int:
        start, stop, _ = part.lines.indices(len(self._lines))
        return self._line_starts[stop] - self._line_starts[start]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._lines)]

    @cached_property
    def _lines(self) -> list[str]:
        return self.markdown.split("\n")

    @cached_property
    def _parts(self) -> dict[str, Part]:
        with self._errors_named():
            tokens = syntax.parse(self.markdown, "note", {"references": self._references})
        parts = {
            str(token.attrs["id"]): Part(str(token.attrs["id"]), slice(*token.map))
            for token in tokens
            if "id" in token.attrs and token.map
        }
        headings = anchor_headings(tokens, UniqueNames())
        starts = [t.map[0] for t in tokens if t.type == "heading_open" and t.map]
        sections: list[Part] = []
        next_start: dict[str, int] = {}  # This has the next heading's line for each level.
        for heading, start in reversed(list(zip(headings, starts, strict=True))):
            end = min(
                (line for tag, line in next_start.items() if tag <= heading.tag), default=None
            )
            next_start[heading.tag] = start
            sections.append(Part(heading.anchor, slice(start, end)))
        sections.reverse()
        # The exact spellings are entered first, so that they win over the loose ones.
        for heading, section in zip(headings, sections, strict=True):
            parts.setdefault(fold(heading.text), section)
        for section in sections:
            parts.setdefault(section.anchor, section)
        repeats = Counter[str]()
        for heading, section in zip(headings, sections, strict=True):
            if letters := _letters_of(heading.text):
                parts.setdefault(f"{letters}{repeats[letters] or ''}", section)
                repeats[letters] += 1
        return parts

    def _refuse_misplaced(self, pattern: re.Pattern[str]) -> None:
        """A privacy setting outside the front matter and outside code was probably meant as one."""
        if not pattern.search(self._body):
            return
        with self._errors_named():
            blocks = syntax.parse_blocks(self.markdown, "note")
        for block in blocks:
            if block.type in ("inline", "html_block"):
                self._refuse_setting(pattern.search(block.content))
        # Authors put front matter in a comment so that GitHub does not show it.
        if (start := self._body.lstrip()).startswith("<!--"):
            self._refuse_setting(pattern.search(start.partition("-->")[0]))

    def _refuse_setting(self, found: re.Match[str] | None) -> None:
        if found:
            raise RenderError(
                "BAD_FRONT_MATTER",
                f"{self.path!r} has `{one_line(found[found.lastindex or 0])}` outside its "
                "front matter, which must come first, between two --- lines",
            )

    def _decoded(self, source: bytes) -> str:
        if b"\0" in source:  # UTF-16 can pass for UTF-8, and its `publish: false` for text.
            raise self._bad("has NUL bytes: save it as UTF-8")
        try:
            return io.TextIOWrapper(io.BytesIO(source), "utf-8-sig").read()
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
            raise self._bad_member(key, "text: put a value that has a colon or braces in quotes")
        return list(map(as_text, items))

    def _labels(self, key: str, texts: list[str]) -> list[str]:
        labels = list(dict.fromkeys(filter(None, texts)))
        if len(labels) > MAX_LABELS or any(len(text.encode()) > MAX_LABEL_BYTES for text in labels):
            raise self._bad_member(key, f"at most {MAX_LABELS} names of {MAX_LABEL_BYTES} bytes")
        return labels

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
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


def folder_privacy(path: str) -> str | None:
    """Why a note at this path is private unless it says `publish: true`, if it is."""
    found = _PRIVATE_FOLDER.search(fold(path))
    return f"it is in {found[0].lstrip('/')}" if found else None


def _keeps_back(key: str, value: Value) -> bool:
    """Only the key's letters count, so `is_draft` and Dataview's `draft::` work too."""
    name, said = _letters_of(key), str(value).strip().lower()
    return (
        (name in _PRIVATE_IF_SET and said not in (*_NO, "", "none"))
        or (said in _NO and name in map(_letters_of, ("publish", *_PRIVATE_IF_NO)))
        or (name in _STATE_KEYS and said in _PRIVATE_STATES)
    )


def as_text(scalar: Value) -> str:
    return one_line(str(scalar).lower() if isinstance(scalar, bool) else str(scalar))


def _letters_of(text: str) -> str:
    """Tools differ in what they do with a heading's punctuation, so this ignores all of it."""
    return "".join(filter(is_word_character, fold(text)))


def _unbracketed(target: str) -> str:
    link = syntax.WIKI_LINK.fullmatch(target)
    return link[2] if link else target
