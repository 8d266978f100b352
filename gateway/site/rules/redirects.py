"""`_redirects`, with Netlify's meaning: `from to [status][!]`, and the first match wins."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import takewhile, zip_longest
from typing import NamedTuple
from urllib.parse import quote, unquote

from gateway.site.rules.syntax import (
    PLACEHOLDER,
    BadLine,
    Captures,
    Pattern,
    PatternIndex,
    is_canonical,
    read_lines,
    segments_of,
)

FILE = "_redirects"
MAX_REDIRECTS = 10_000
MOVES = (301, 302, 303, 307, 308)

_STATUS = re.compile(r"(200|30[12378]|404|410)(!?)")
_TARGET = re.compile(
    r"(?P<origin>(?i:https?)://[-.0-9A-Za-z]+(?::[0-9]+)?)?"
    r"(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?P<fragment>#.*)?"
)
_KEPT_IN_URLS = "%/?#@:,+&=;!$'()*[]"


class Target(NamedTuple):
    """Percent-encoded. Without an origin, the path is from the site's root."""

    origin: str
    path: str
    query: str
    fragment: str

    @property
    def file_path(self) -> str:
        return unicodedata.normalize("NFC", unquote(self.path[1:], errors="surrogateescape"))

    def location(self, root: str, visitors_query: str) -> str:
        query = "&".join(filter(None, [self.query, visitors_query]))
        start = self.origin or root.removesuffix("/")
        return f"{start}{self.path}{'?' if query else ''}{query}{self.fragment}"

    def filled(self, captures: Captures) -> "Target":
        """A value is always encoded, and never reaches the origin, so it cannot name a host."""

        def fill(text: str, safe: str) -> str:
            def value(name: re.Match[str]) -> str:
                found = captures.get(name[1])
                return name[0] if found is None else quote(found, safe, errors="surrogateescape")

            return PLACEHOLDER.sub(value, text)

        path = fill(self.path, "/@:,+")
        if not self.origin:
            path = re.sub("//+", "/", path)  # an empty splat could make it `//host`
        return Target(self.origin, path, fill(self.query, "/"), fill(self.fragment, "/"))


class Action(NamedTuple):
    """What the first matching rule says to do with a request."""

    status: int
    target: Target
    is_wildcard: bool  # The rule has a `*` or a `:name`, so it may be an application's fallback.

    @property
    def is_redirect(self) -> bool:
        return self.status in MOVES

    @property
    def file_path(self) -> str:
        """The target's decoded path, relative to the site's root."""
        return self.target.file_path

    def location(self, root: str, query: bytes) -> bytes:
        """`root` is the path at which the site is served, with its final slash."""
        return self.target.location(root, query.decode("latin-1")).encode("latin-1")


class Rule(NamedTuple):
    pattern: Pattern
    target: Target
    status: int
    forced: bool  # applies even where there is a file


class Redirects:
    def __init__(self, body: bytes) -> None:
        self._rules: list[Rule] = []
        self.faults = read_lines(FILE, body, self._add)
        self.index = PatternIndex(rule.pattern for rule in self._rules)

    def matching(self, path: str) -> Iterator[Rule]:
        """The rules for a path, in order, with their targets filled in."""
        for number, captures in self.index.matches(path):
            rule = self._rules[number]
            target = rule.target.filled(captures)
            if target.origin or (is_canonical(target.file_path) and not _loops(rule, path, target)):
                yield rule._replace(target=target)

    def _add(self, line: str) -> None:
        words = list(takewhile(lambda word: not word.startswith("#"), line.split()))
        if len(self._rules) == MAX_REDIRECTS:
            raise BadLine(f"a site may have {MAX_REDIRECTS:,} redirects")
        if len(words) not in (2, 3) or re.match(r"\w+=", words[1]):
            raise BadLine("a rule is `from to [status]`; conditions and queries are not supported")
        status = _STATUS.fullmatch(words[2] if len(words) == 3 else "301")
        if status is None:
            raise BadLine(f"{words[2]!r} is not one of 200, 301, 302, 303, 307, 308, 404 and 410")
        if int(status[1]) not in MOVES and ":" not in words[1].partition("/")[0]:
            words[1] = re.sub(r"^(\./|(?!/))", "/", words[1])  # it can only mean a file of the site
        pattern, target = Pattern.parse(words[0]), _parse_target(words[1])
        rule = Rule(pattern, target, int(status[1]), bool(status[2]))
        if pattern.around_splat and pattern.around_splat[1]:
            raise BadLine("a * must come last")
        if target.origin and rule.status not in MOVES:
            raise BadLine(f"status {rule.status} needs a path in this site: nothing is proxied")
        for name in re.findall(rf"[/=]{PLACEHOLDER.pattern}", words[1]):
            if name not in pattern.captured:
                raise BadLine(f"{words[0]!r} captures no :{name}")
        self._rules.append(rule)


def _parse_target(text: str) -> Target:
    match = _TARGET.fullmatch(quote(text, _KEPT_IN_URLS))
    target = match and Target(**match.groupdict(""))
    if target and (target.origin or (target.path and is_canonical(target.file_path))):
        return target
    raise BadLine(f"{text!r} must be an http(s) URL, or a path from / with no empty, . or .. part")


def _loops(rule: Rule, path: str, target: Target) -> bool:
    """Whether the rule would take a path that it has itself produced, and match it again."""
    destination = target.file_path
    if rule.status not in MOVES or rule.pattern.match(destination) is None:
        return False
    if destination == f"{path}/" or len(segments_of(destination)) < len(segments_of(path)):
        return False  # adding the slash happens once, and a path cannot shorten for ever
    for template, part in zip_longest(
        rule.target.file_path.split("/"), path.split("/"), fillvalue=""
    ):
        start, *rest = PLACEHOLDER.split(template)  # then names and text in turn
        if "splat" in rest[::2]:
            return part.startswith(start)
        if not (part.startswith(start) and part.endswith(rest[-1]) if rest else part == start):
            return False
    return True
