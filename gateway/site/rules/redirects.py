"""`_redirects`, with Netlify's meaning: the first rule that matches wins.

A line is `from [key=value ...] to [status][!] [Language=a,b]`.
"""

import re
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from gateway.site.hosts import HOST_NAME
from gateway.site.rules.patterns import (
    MAX_SEGMENTS,
    PLACEHOLDER,
    Captures,
    Pattern,
    PatternIndex,
    decoded,
    host_name,
    is_canonical,
    split_url,
)
from gateway.site.rules.syntax import MAX_LINE_BYTES, REDIRECTS, BadLine, IdleLine

FILE = REDIRECTS
MAX_REDIRECTS = 10_000
MAX_UNINDEXED = 500  # The index cannot rule these out, so one request may have to try them all.
MOVES = (301, 302, 303, 307, 308)

_MAX_SKIPS = 16
_MAX_HOPS = 8
_MAX_CHECKED_REFUSALS = 100
_PAIR = re.compile(r"([^/?=]+)=(.*)")
_STATUS = re.compile(r"(200|30[12378]|[45][0-9][0-9])(!?)")
_TARGET = re.compile(
    r"(?P<origin>(?i:https?)://[-.\w]+(?::[0-9]+)?)?"
    r"(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?P<fragment>#.*)?"
)
_KEPT_IN_URLS = "%/?#@:,+&=;!$'()*[]"
_LANGUAGE = re.compile(r"\s*([a-z][-a-z0-9]*)\s*(?:;\s*q=([01](?:\.[0-9]*)?)\s*)?")


class Target(NamedTuple):
    """Every part is percent-encoded. Without an origin, the path is from the site's root."""

    origin: str
    path: str
    query: str
    fragment: str

    @classmethod
    def parse(cls, text: str) -> "Target":
        # Each name can repeat a visitor's whole path, so many would make a huge address.
        if len(PLACEHOLDER.findall(text)) > MAX_SEGMENTS:
            raise BadLine(f"a target may have {MAX_SEGMENTS} :names")
        if match := _TARGET.fullmatch(quote(text, _KEPT_IN_URLS)):
            target = cls(*match.groups(""))
            if target.origin or (target.path and is_canonical(target.file_path)):
                return target
        raise BadLine(
            f"{text!r} must be an http(s) URL, or a path from / with no empty, . or .. part"
        )

    @property
    def file_path(self) -> str:
        return decoded(self.path[1:])

    @property
    def authority(self) -> str:
        return self.origin.partition("//")[2].lower()

    def filled(self, captures: Captures) -> "Target":
        """Fills in the values. Each is encoded and kept from the origin, so it names no host."""

        def fill(text: str, safe: str) -> str:
            def value(word: re.Match[str]) -> str:
                if (name := _captured_name(word[1], captures)) is None:
                    return word[0]
                found = captures[name]
                if text.endswith("/", 0, word.start()):
                    found = found.removeprefix("/")
                return quote(found, safe, errors="surrogateescape") + word[1][len(name) :]

            return PLACEHOLDER.sub(value, text) if ":" in text else text

        path = fill(self.path, "/@:,+")
        if not self.origin and "//" in path:
            path = re.sub("//+", "/", path)  # An empty value could otherwise make it `//host`.
        return Target(self.origin, path, fill(self.query, "/"), fill(self.fragment, "/"))


def _captured_name(word: str, captures: Captures) -> str | None:
    """Returns the name in a target: `:post-id` if the pattern has that, and else `:post`."""
    while word and word not in captures:
        word = word.rpartition("-")[0]
    return word or None


class Action(NamedTuple):
    """What the first matching rule says to do with a request."""

    status: int
    target: Target
    is_wildcard: bool  # The rule has a `*` or a `:name`, so it may be an application's fallback.
    keeps_query: (
        bool  # The visitor's query is passed on, since the rule neither reads nor sets one.
    )

    @property
    def is_redirect(self) -> bool:
        return self.status in MOVES

    @property
    def file_path(self) -> str:
        """The target's decoded path, relative to the site's root."""
        return self.target.file_path

    def location(self, root: str, query: bytes) -> bytes:
        """Returns the `Location`. `root` is the site's path, with its final slash."""
        origin, path, own_query, fragment = self.target
        query = query if self.keeps_query else own_query.encode()
        start = f"{origin or root[:-1]}{path}".encode("latin-1")
        return b"%s%s%s%s" % (start, query and b"?", query, fragment.encode())


class Rule(NamedTuple):
    host: str
    pattern: Pattern
    query: tuple[tuple[str, str], ...]  # A value is the wanted text, or a `:name` to capture it.
    languages: tuple[str, ...]
    action: Action
    forced: bool  # The rule applies even where there is a file.
    may_loop: bool  # The target could be an address that the rule matches again.
    may_skip: bool  # The target could loop or be unsafe, and then the search goes on.

    @classmethod
    def parse(cls, line: str) -> "Rule":
        source, query, target_text, status, forced, languages = _split(line)
        host, path = split_url(source)
        if host and not HOST_NAME.fullmatch(host):
            raise BadLine(f"{host!r} must be one host name, in ASCII and without a wildcard")
        pattern, target = Pattern.parse(path), Target.parse(target_text)
        if target.origin and status not in MOVES:
            raise BadLine(f"status {status} needs a path in this site: nothing is proxied")
        names = [*pattern.names, *(value[1:] for _, value in query if value.startswith(":"))]
        for word in re.findall(rf"[/=]{PLACEHOLDER.pattern}", target_text):
            if _captured_name(word, dict.fromkeys(names, "")) is None:
                raise BadLine(f"{source!r} captures no :{word}")
        action = Action(status, target, bool(pattern.names), not (query or target.query))
        varies = bool(names) and ":" in target.path
        may_loop = status in MOVES and (varies or pattern.match(target.file_path) is not None)
        may_skip = may_loop or (varies and status < 400)
        rule = cls(host, pattern, query, languages, action, forced, may_loop, may_skip)
        if may_loop and not query:
            rule._check_for_loop(path)
        return rule

    def captures(self, path: str, parameters: dict[str, str], language: str) -> Captures | None:
        if self.languages and not f"{language}-".startswith(self.languages):
            return None
        values = {}
        for key, wanted in self.query:
            if key in parameters and wanted.startswith(":"):
                values[wanted[1:]] = parameters[key]
            elif parameters.get(key) != wanted:
                return None
        captures = self.pattern.match(path)
        return None if captures is None else values | captures

    def apply(self, path: str, captures: Captures, host: bytes, query: bytes) -> Action | None:
        """Returns the rule's action, or None if its target is unsafe or would loop."""
        if not (captures or self.may_loop):
            return self.action
        status, template, is_wildcard, keeps_query = self.action
        target = template.filled(captures)
        destination = target.file_path
        if ".." in destination.split("/") if target.origin else not is_canonical(destination):
            return None if self.may_skip else self.action  # An error stands without its page.
        if self.may_loop and target.authority in ("", host.decode("latin-1").lower()):
            if destination == path and (keeps_query or target.query.encode() == query):
                return None
            if not self.query and self._would_grow_for_ever(path, destination):
                return None
        return Action(status, target, is_wildcard, keeps_query)

    def _would_grow_for_ever(self, path: str, destination: str) -> bool:
        """Whether the path already has what the rule adds, like `v2/a` under `/* /v2/:splat`."""
        if len(destination.removesuffix("/")) <= len(path):
            return False
        template = self.action.file_path
        for wanted, part in zip_longest(template.split("/"), path.split("/"), fillvalue=""):
            start, *rest = re.split(r":([A-Za-z]\w*)", wanted)  # Then names and text alternate.
            if "splat" in rest[::2]:
                ending = re.split(r":[A-Za-z]\w*", template)[-1]
                fits = part.startswith(start) and path.endswith(ending)
                return fits and self.pattern.match(destination) is not None
            if not (part.startswith(start) and part.endswith(rest[-1]) if rest else part == start):
                return False
        return self.pattern.match(destination) is not None

    def _check_for_loop(self, source_path: str) -> None:
        """Follows the rule from a path that it matches."""
        if self.action.target.authority not in ("", self.host):
            return
        path, query = _sample_path(source_path), b""
        seen: set[str] = set()
        while len(seen) < _MAX_HOPS and (captures := self.pattern.match(path)) is not None:
            action = self.apply(path, captures, self.host.encode(), query)
            if action and path in seen:
                raise IdleLine("it would redirect in a circle, so it is left out")
            if not (action or seen):
                advice = "; the reverse proxy redirects to HTTPS" if self.host else ""
                raise IdleLine(f"it would redirect to itself, so it is left out{advice}")
            # Without `!`, a file at the target ends the loop.
            if not (action and self.forced) or len(action.target.path) > MAX_LINE_BYTES:
                return
            seen.add(path)
            path, query = action.file_path, action.target.query.encode()


def _sample_path(pattern: str) -> str:
    """Returns the pattern's own text, to stand for any path that matches it."""
    return decoded(pattern.removeprefix("/").replace("*", ":splat"))


class _Words(NamedTuple):
    source: str
    query: tuple[tuple[str, str], ...]
    target: str
    status: int
    forced: bool
    languages: tuple[str, ...]  # Each ends in a hyphen, so that `de-` is a prefix of `de-at-`.


def _split(line: str) -> _Words:
    source, *words = [*takewhile(lambda word: not word.startswith("#"), line.split())] or [""]
    query = []
    while words and (pair := _PAIR.fullmatch(words[0])):
        query.append((_form_decoded(pair[1].encode()), _form_decoded(pair[2].encode())))
        del words[0]
    if words and source.endswith("/*") and words[0] in ("200", "200!"):
        words.insert(0, f"{split_url(source)[1][:-1]}:splat")  # The files are served as they are.
    if not words or _STATUS.fullmatch(words[0]):
        raise BadLine("a rule is `from to [status]`")
    target, *conditions = words
    code = conditions.pop(0) if conditions and "=" not in conditions[0] else "301"
    if (status := _STATUS.fullmatch(code)) is None:
        raise BadLine(f"{code!r} is not one of 200, 301, 302, 303, 307, 308 and 400 to 599")
    if int(status[1]) not in MOVES and ":" not in target.partition("/")[0]:
        target = re.sub(r"^(\./|(?!/))", "/", target)  # It can only mean a file of the site.
    languages: tuple[str, ...] = ()
    for condition in conditions:
        name, _, value = condition.partition("=")
        if name.lower() != "language" or not value:
            raise BadLine(f"the condition {name!r} is not supported; only `Language=a,b` is")
        languages += tuple(f"{tag}-" for tag in value.lower().split(",") if tag)
    return _Words(source, tuple(query), target, int(status[1]), bool(status[2]), languages)


class Redirects:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._rules: list[Rule] = []
        # There is an index for each host and query parameter that rules ask for. A parameter is
        # `key=value`, or `key` if any value will do, and either text is empty if none is asked for.
        self._indexes: dict[tuple[str, str], PatternIndex] = {}
        self._unindexed = self._refusals = 0
        self._has_hosts = self._has_forced = False
        self.uses_host = False
        self.by_query: PatternIndex | None = None
        self.by_language: PatternIndex | None = None

    def add(self, place: str, line: str) -> None:
        if len(self._rules) == MAX_REDIRECTS:
            raise BadLine(f"a site may have {MAX_REDIRECTS:,} redirects")
        rule, number = Rule.parse(line), len(self._rules)
        if rule.pattern.tail or rule.languages or len(rule.query) > 1:
            if self._unindexed == MAX_UNINDEXED:
                raise BadLine(
                    f"a site may have {MAX_UNINDEXED} rules with a language, with several query "
                    "parameters, or with text after a * or within the part of a :name"
                )
            self._unindexed += 1
        if rule.forced and rule.action.status >= 400 and self._is_overridden(rule, line):
            self._warnings.append(
                f"{place}: an earlier rule without ! matches first, so the files that this one "
                "should hide are served: move this rule above it"
            )
        self._rules.append(rule)
        key, value = rule.query[-1] if rule.query else ("", ":")
        parameter = key if value.startswith(":") else f"{key}={value}"
        self._indexes.setdefault((rule.host, parameter), PatternIndex()).add(rule.pattern, number)
        self._note_dependencies(rule)

    def _is_overridden(self, refusal: Rule, line: str) -> bool:
        """Whether a file would beat the rule. Each check costs a request, so only some get one."""
        self._refusals += 1
        if self._refusals > _MAX_CHECKED_REFUSALS:
            return False
        path, host = _sample_path(split_url(line.split()[0])[1]), refusal.host.encode()
        matches = self.action(path, False, host, b"", b"")
        return matches is not None and self.action(path, True, host, b"", b"") is None

    def _note_dependencies(self, rule: Rule) -> None:
        """Whether a rule would loop can depend on the host and the query too."""
        target = rule.action.target
        self._has_forced |= rule.forced
        self._has_hosts |= bool(rule.host)
        self.uses_host |= bool(rule.host or (rule.may_loop and target.origin))
        if rule.query or (rule.may_loop and target.query):
            self.by_query = _with_pattern(self.by_query, rule.pattern)
        if rule.languages:
            self.by_language = _with_pattern(self.by_language, rule.pattern)

    def action(
        self, path: str, file_exists: bool, host: bytes, query: bytes, accept_language: bytes
    ) -> Action | None:
        if file_exists and not self._has_forced:
            return None
        reads_query = query and self.by_query and self.by_query.candidates(path)
        parameters = _parameters(query) if reads_query else {}
        numbers = self._candidates(path, host, parameters)
        if not (numbers and is_canonical(path)):
            return None
        language = _preferred_language(accept_language) if self.by_language else ""
        skips = 0
        for number in numbers:
            rule = self._rules[number]
            # Filling in a target is the costly step, so only a few rules may waste it. The others
            # are still tried, since one of them may be there to hide a file.
            if skips >= _MAX_SKIPS and rule.may_skip:
                continue
            if (captures := rule.captures(path, parameters, language)) is None:
                continue
            if action := rule.apply(path, captures, host, query):
                # A rule that a file overrides still ends the search.
                return action if rule.forced or not file_exists else None
            skips += 1
        return None

    def _candidates(self, path: str, host: bytes, parameters: dict[str, str]) -> Sequence[int]:
        if not (parameters or self._has_hosts):
            index = self._indexes.get(("", ""))
            return index.candidates(path) if index else ()
        asked = {"", *parameters, *(f"{key}={value}" for key, value in parameters.items())}
        numbers: list[int] = []
        for name in {"", host_name(host)}:
            for parameter in asked:
                if index := self._indexes.get((name, parameter)):
                    numbers += index.candidates(path)
        return sorted(numbers)


def _with_pattern(index: PatternIndex | None, pattern: Pattern) -> PatternIndex:
    index = index or PatternIndex()
    index.add(pattern, 0)
    return index


def _parameters(query: bytes) -> dict[str, str]:
    """Parses a query. Where a key is repeated, the last value counts."""
    pairs = (pair.partition(b"=") for pair in query.split(b"&"))
    return {_form_decoded(key): _form_decoded(value) for key, equals, value in pairs if equals}


def _form_decoded(text: bytes) -> str:
    return unquote_to_bytes(text.replace(b"+", b" ")).decode(errors="surrogateescape")


def _preferred_language(header: bytes) -> str:
    """Returns only the first choice, or nearly everyone would match `Language=en`."""
    choices = map(_LANGUAGE.fullmatch, header.decode("latin-1").lower().split(","))
    weights = {choice[1]: float(choice[2] or 1) for choice in choices if choice}
    return max(filter(weights.get, weights), key=weights.__getitem__, default="")
