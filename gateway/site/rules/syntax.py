"""What `_redirects` and `_headers` have in common: lines, and the path patterns in them."""

import codecs
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

MAX_FILE_BYTES = 2 * 2**20
MAX_LINE_BYTES = 8192

_MAX_FAULTS = 100
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class BadLine(ValueError):
    pass


def read_lines(name: str, body: bytes, take: Callable[[str], None]) -> list[str]:
    """Give `take` each line that says something. Returns the faults, each with its line."""
    if len(body) > MAX_FILE_BYTES:
        return [f"{name} is over {MAX_FILE_BYTES // 2**20} MiB"]
    faults: list[str] = []
    for number, line in enumerate(body.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip() and not line.lstrip().startswith(b"#"):
                take(_text_of(line))
        except BadLine as fault:
            faults.append(f"{name}, line {number}: {fault}")
            if len(faults) == _MAX_FAULTS:
                break
    return faults


def _text_of(line: bytes) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise BadLine(f"it is over {MAX_LINE_BYTES:,} bytes")
    try:
        text = line.decode()
    except UnicodeDecodeError:
        raise BadLine("it is not UTF-8: save the file as UTF-8") from None
    if _CONTROL.search(text):
        raise BadLine("it holds a control character")
    return text


MAX_SEGMENTS = 32

Captures = dict[str, str]

PLACEHOLDER = re.compile(r":([A-Za-z][A-Za-z0-9_]*)")


class Pattern(NamedTuple):
    """Whole segments, then perhaps a `*` for all the rest. A final slash means nothing."""

    segments: tuple[str | None, ...]  # None stands for a `:name`
    names: tuple[str, ...]
    around_splat: tuple[str, str] | None

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        if not text.startswith("/"):
            raise BadLine(f"{text!r} must be a path that starts with /, without a host name")
        parts = text[1:].removesuffix("/").split("/") if text != "/" else []
        if "?" in text or len(parts) > MAX_SEGMENTS or {"", ".", ".."} & set(parts):
            raise BadLine(
                f"{text!r} must have no query, no empty, . or .. part, "
                f"and at most {MAX_SEGMENTS} parts"
            )
        around_splat = None
        if parts and "*" in parts[-1]:
            before, _, after = parts.pop().partition("*")
            around_splat = _decoded(before), _decoded(after)
        names = [part[1:] for part in parts if part.startswith(":")]
        if text.count("*") > bool(around_splat):
            raise BadLine(f"{text!r} may have one *, in its last part")
        if len({*names, "splat"}) <= len(names) or not all(
            PLACEHOLDER.fullmatch(f":{n}") for n in names
        ):
            raise BadLine(f"each :name in {text!r} must be a whole part, with a name of its own")
        segments = tuple(None if part.startswith(":") else _decoded(part) for part in parts)
        return cls(segments, tuple(names), around_splat)

    @property
    def captured(self) -> set[str]:
        return {*self.names, *(["splat"] if self.around_splat else [])}

    def match(self, path: str) -> Captures | None:
        """`path` is decoded, canonical and relative to the site's root."""
        parts, count = segments_of(path), len(self.segments)
        pairs = list(zip(self.segments, parts, strict=False))
        if len(pairs) < count or any(wanted not in (None, part) for wanted, part in pairs):
            return None
        values = (part for wanted, part in pairs if wanted is None)
        captures = dict(zip(self.names, values, strict=True))
        if self.around_splat is None:
            return captures if len(parts) == count else None
        (before, after), rest = self.around_splat, "/".join(path.split("/")[count:])
        if rest.startswith(before) and rest[len(before) :].removesuffix("/").endswith(after):
            return captures | {"splat": rest[len(before) :]}
        return None


class PatternIndex:
    """A trie whose branches are all followed together, so a path is read once."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._patterns = list(patterns)
        self._edges: dict[tuple[int, str | None], int] = {}
        # By node, then by what the next segment must start with; None if there must be none.
        self._ending_at: dict[int, dict[str | None, list[int]]] = {}
        self._longest_start = 0
        for number, pattern in enumerate(self._patterns):
            node = 0
            for segment in pattern.segments:
                node = self._edges.setdefault((node, segment), len(self._edges) + 1)
            start = pattern.around_splat[0].partition("/")[0] if pattern.around_splat else None
            self._longest_start = max(self._longest_start, len(start or ""))
            self._ending_at.setdefault(node, {}).setdefault(start, []).append(number)

    def __len__(self) -> int:
        return len(self._patterns) + len(self._edges)

    def matches(self, path: str) -> Iterator[tuple[int, Captures]]:
        """The number of each pattern that matches, in order, with what it captured."""
        nodes, numbers = [0], list[int]()
        for segment in [*segments_of(path)[: MAX_SEGMENTS + 1], None]:
            head = (segment or "")[: self._longest_start]
            starts: list[str | None] = [head[:length] for length in range(len(head) + 1)]
            starts += [None] if segment is None else []
            for endings in filter(None, map(self._ending_at.get, nodes)):
                numbers += (number for start in starts for number in endings.get(start, ()))
            edges = ((node, label) for node in nodes for label in (segment, None))
            nodes = [self._edges[edge] for edge in edges if edge in self._edges]
        for number in sorted(numbers):
            if (captures := self._patterns[number].match(path)) is not None:
                yield number, captures


def is_canonical(path: str) -> bool:
    return {"", ".", ".."}.isdisjoint(segments_of(path))


def segments_of(path: str) -> list[str]:
    return path.removesuffix("/").split("/") if path else []


def _decoded(text: str) -> str:
    return unicodedata.normalize("NFC", unquote(text))
