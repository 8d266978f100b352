"""Path patterns, and an index that finds the few which can match a path."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from gateway.site.rules.syntax import BadLine, IdleLine
from signer.keys import MAX_KEY_BYTES

MAX_SEGMENTS = 32
PLACEHOLDER = re.compile(r":([A-Za-z]\w*(?:-\w+){0,8})", re.ASCII)

Captures = dict[str, str]

_URL = re.compile(r"(?:https?://([^/?#]+?)\.?(?::[0-9]+)?(?![^/?#]))?(.*)", re.IGNORECASE)
_NOT_NAMES = frozenset(["", ".", ".."])


class Pattern(NamedTuple):
    """A pattern is `exact`, or else whole `segments` that may be followed by a rest.

    The rest begins with the text `start`. It is a final `*` unless there is a `tail` to match it.
    A final slash means nothing, in the pattern or in the path.
    """

    exact: str | None = None
    segments: tuple[str | None, ...] = ()  # None stands for a `:name`.
    names: tuple[str, ...] = ()  # These are in the order of their places, and a `*` is "splat".
    start: str | None = None
    tail: re.Pattern[str] | None = None
    ending: str = ""  # the text after the last wildcard of a tail

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        parts = segments_of(re.sub(r"\*+", "*", text.removeprefix("/")))
        if "?" in text:
            raise IdleLine("a path with ? never matches; a query is written `/from key=value /to`")
        if "#" in text:
            raise IdleLine("a path with # never matches, since browsers do not send that part")
        if not _NOT_NAMES.isdisjoint(parts):
            raise IdleLine("a path with an empty, . or .. part never matches")
        if len(parts) > MAX_SEGMENTS:
            raise BadLine(f"a path may have {MAX_SEGMENTS} parts")
        if not (names := tuple(name for part in parts for name in _names_in(part))):
            return cls(exact=decoded("/".join(parts)))
        segments: list[str | None] = []
        for part in parts:
            if _names_in(part) and not PLACEHOLDER.fullmatch(part):
                break
            segments.append(None if part.startswith(":") else decoded(part))
        if not (rest := parts[len(segments) :]):
            return cls(None, tuple(segments), names)
        start, star, after = rest[0].partition("*")
        if star and not after and len(rest) == 1:
            return cls(None, tuple(segments), names, decoded(start))
        ending = decoded(re.split(rf"\*|{PLACEHOLDER.pattern}", "/".join(rest))[-1])
        ending = ending.removeprefix("/")  # A `*` that matches nothing takes one slash with it.
        return cls(None, tuple(segments), names, decoded(start) * bool(star), _tail(rest), ending)

    def match(self, path: str) -> Captures | None:
        """Matches a path that is decoded, and relative to the site's root."""
        bare = path.removesuffix("/")
        if self.exact is not None:
            return {} if bare == self.exact else None
        count = len(self.segments)
        parts = bare.split("/", count) if bare else []
        if len(parts) < count or not bare.endswith(self.ending):
            return None
        values: list[str | None] = []
        for wanted, part in zip(self.segments, parts, strict=False):
            if wanted is None:
                values.append(part)
            elif wanted != part:
                return None
        rest = parts[count] if len(parts) > count else ""
        if self.tail:
            # The work is the path's length times the tail's, and no file has a longer path.
            if len(bare) > MAX_KEY_BYTES or not (match := self.tail.fullmatch(rest and f"/{rest}")):
                return None
            values += match.groups()
        elif self.start is not None and rest.startswith(self.start):
            splat = rest[len(self.start) :]
            values.append(splat + path[len(bare) :] if rest else "")
        elif rest or self.start:
            return None
        # Where a name is used twice, the first value counts.
        return {
            name: value or "" for name, value in zip(self.names[::-1], values[::-1], strict=True)
        }

    def may_overlap(self, other: "Pattern") -> bool:
        """Whether some path could match both. A rare pair that shares none also gives True."""
        for one, another in ((self, other), (other, self)):
            if one.exact is not None:
                return another.match(one.exact) is not None
        shorter, longer = sorted((self, other), key=lambda pattern: len(pattern.segments))
        pairs = zip(self.segments, other.segments, strict=False)
        return (
            all(None in pair or pair[0] == pair[1] for pair in pairs)
            and (shorter.start is not None or len(shorter.segments) == len(longer.segments))
            and (self.ending.endswith(other.ending) or other.ending.endswith(self.ending))
        )


def _names_in(part: str) -> list[str]:
    """Finds the names. A colon starts one only at a part's start, so `Special:Search` is text."""
    if not part.startswith(":"):
        return ["splat"] * part.count("*")
    name = PLACEHOLDER.match(part)
    if name is None or "*" in part or ":" in part[1:]:
        raise BadLine(f"{part!r} must be one :name, which only plain text may follow")
    return [name[1]]


def _tail(parts: list[str]) -> re.Pattern[str]:
    """Compiles a tail. Each `*` but the last is in an atomic group with the text after it.

    Without that, a long path would be tried at every combination of places for the stars.
    """
    runs = [""]  # A new run begins at each star.
    for part in parts:
        if part == "*":
            runs.append("(?:/(.*?))??")
        elif name := PLACEHOLDER.match(part):
            runs[-1] += f"/([^/]+){re.escape(decoded(part[name.end() :]))}"
        else:
            first, *others = (re.escape(decoded(text)) for text in part.split("*"))
            runs[-1] += f"/{first}"
            runs += (f"(.*?){text}" for text in others)
        if not part.endswith("*"):
            runs[-1] += "(?![^/])"
    *earlier, last = runs
    greedy_last = last.replace("(.*?)", "(.*)", 1)
    return re.compile("".join(f"(?>{run})" for run in earlier) + greedy_last, re.DOTALL)


class PatternIndex:
    """Exact paths are in a dictionary. The others are in a trie, so a path is read only once."""

    __slots__ = ("_edges", "_endings", "_exact", "_start_lengths")

    def __init__(self) -> None:
        self._exact: dict[str, list[int]] = {}
        # A node is a number, and the root is 0. An edge for a `:name` has the label None.
        self._edges: dict[tuple[int, str | None], int] = {}
        self._endings: dict[tuple[int, str | None], list[int]] = {}  # The key has `Pattern.start`.
        self._start_lengths: dict[int, tuple[int, ...]] = {}

    def add(self, pattern: Pattern, number: int) -> None:
        """Numbers must not go down. Patterns can share one, if it only matters that any matches."""
        if pattern.exact is not None:
            numbers = self._exact.setdefault(pattern.exact, [])
        else:
            node = 0
            for segment in pattern.segments:
                node = self._edges.setdefault((node, segment), len(self._edges) + 1)
            numbers = self._endings.setdefault((node, pattern.start), [])
            lengths = self._start_lengths.get(node, ())
            if pattern.start is not None and len(pattern.start) not in lengths:
                self._start_lengths[node] = (*lengths, len(pattern.start))
        if number not in numbers[-1:]:
            numbers.append(number)

    def candidates(self, path: str) -> Sequence[int]:
        """Returns the numbers of the patterns that match, in order, leaving their tails aside."""
        path = path.removesuffix("/")
        if not self._endings:
            return self._exact.get(path, ())
        edges, endings = self._edges, self._endings
        numbers, nodes = [*self._exact.get(path, ())], [0]
        for segment in path.split("/", MAX_SEGMENTS) if path else ():
            children = []
            for node in nodes:
                for length in self._start_lengths.get(node, ()):
                    if length <= len(segment):
                        numbers += endings.get((node, segment[:length]), ())
                if child := edges.get((node, segment)):
                    children.append(child)
                if child := edges.get((node, None)):
                    children.append(child)
            if not (nodes := children):
                break
        for node in nodes:
            numbers += endings.get((node, None), ())
            numbers += endings.get((node, ""), ())
        numbers.sort()
        return numbers


def split_url(text: str) -> tuple[str, str]:
    """Returns the host name of a rule's address, which may be empty, and its path."""
    match = _URL.fullmatch(text)
    assert match, "every part of the expression is optional"
    return (match[1] or "").lower(), match[2]


def host_name(header: bytes) -> str:
    """Returns the host in lower case, without a port or a final dot."""
    return header.partition(b":")[0].rstrip(b".").lower().decode("latin-1")


def is_canonical(path: str) -> bool:
    return _NOT_NAMES.isdisjoint(segments_of(path))


def segments_of(path: str) -> list[str]:
    return path.removesuffix("/").split("/") if path else []


def decoded(text: str) -> str:
    return unicodedata.normalize("NFC", unquote(text, errors="surrogateescape"))
