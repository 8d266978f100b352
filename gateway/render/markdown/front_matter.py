"""A note's YAML 1.2, TOML or JSON front matter, as JSON values.

Front matter says whether a note is private, so what cannot be read for certain is refused.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from gateway.render.markdown.text import fold, nfc
from gateway.site.json_shape import unique_members
from gateway.site.records import MAX_SAFE_INTEGER

Value = str | bool | int | float | list["Value"] | dict[str, "Value"] | None

MAX_CHARACTERS = 32 * 1024
MAX_DEPTH = 16

_OPENING = re.compile(r'[\s\ufeff]*(?:(---|\+\+\+)[ \t]*\n|(?=\{\s*"[^"\n]*"\s*:))')
_WITH_LANGUAGE = re.compile(r"[\s\ufeff]*--- ?(js|javascript|json|toml|ya?ml)[ \t]*\n")
_CLOSING = {"---": re.compile(r"(?m)^(---|\.\.\.)[ \t]*$"), "+++": re.compile(r"(?m)^\+{3}[ \t]*$")}
_FORMS = {"---": "YAML", "+++": "TOML", None: f"JSON of up to {MAX_CHARACTERS:,} characters"}
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_CONSTANTS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep"


class BadFrontMatter(Exception):
    """Front matter that cannot be read. The message completes "The front matter …"."""


def split(text: str) -> tuple[dict[str, Value], str]:
    """Returns the members, with their keys in lower case, and the text that follows them."""
    if named := _WITH_LANGUAGE.match(text):
        raise BadFrontMatter(f"starts with ---{named[1]}: write it as YAML, after a plain --- line")
    if not (opening := _OPENING.match(text)):
        return {}, text
    fence, start = opening[1], opening.end()
    try:
        if not fence:
            decoder = json.JSONDecoder(object_pairs_hook=unique_members)
            table, length = decoder.raw_decode(text[start : start + MAX_CHARACTERS])
            return _members(table), text[start + length :]
        if not (closing := _CLOSING[fence].search(text, start)):
            raise BadFrontMatter(f"has no closing {fence} line")
        if len(source := text[start : closing.start()]) > MAX_CHARACTERS:
            raise BadFrontMatter(f"is over {MAX_CHARACTERS:,} characters")
        table = tomllib.loads(source) if fence == "+++" else _load_yaml(source)
        return _members(table), text[closing.end() :]
    except yaml.MarkedYAMLError as error:
        line = opening[0].count("\n") + 1 + (error.problem_mark.line if error.problem_mark else 0)
        raise BadFrontMatter(f"is not YAML at line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise BadFrontMatter("has a character that YAML forbids") from None
    except (ValueError, RecursionError) as error:
        raise BadFrontMatter(f"is not valid {_FORMS[fence]}: {error}") from None


def items(value: Value) -> Iterator[Value]:
    """Yields a value, or a list's items at any depth. To YAML, `[[note]]` is a list in a list."""
    if isinstance(value, list):
        for item in value:
            yield from items(item)
    else:
        yield value


def _members(table: object) -> dict[str, Value]:
    """Checks what a parser made. Each use of an alias counts towards the limit on its size."""
    budget = 2 * MAX_CHARACTERS

    def checked(value: object, depth: int) -> Value:
        nonlocal budget
        budget -= 1 + (len(value) if isinstance(value, str) else 0)
        if budget < 0:
            raise BadFrontMatter("is too large once its aliases are expanded")
        if depth > MAX_DEPTH:
            raise BadFrontMatter(_TOO_DEEP)
        if isinstance(value, dict):
            pairs = ((str(checked(key, 0)), checked(it, depth + 1)) for key, it in value.items())
            return unique_members([(key if depth else fold(key).strip(), it) for key, it in pairs])
        if isinstance(value, list):
            return [checked(item, depth + 1) for item in value]
        if value is None or (isinstance(value, int | float) and abs(value) <= MAX_SAFE_INTEGER):
            return value
        return nfc(str(value).encode().decode())  # JSON's escapes can spell half a character.

    if not isinstance(members := checked(table, 0), dict):
        raise BadFrontMatter("must be lines of `key: value`, with a space after the colon")
    return members


def _load_yaml(source: str) -> object:
    """Builds values from libyaml's events. Its own loaders follow YAML 1.1, and have no limits."""
    source = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), source)
    events, anchors = yaml.parse(source, yaml.CBaseLoader), dict[str | None, object]()

    def entries() -> Iterator[Any]:
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            yield event

    def key_of(event: Any) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            raise BadFrontMatter("has a key that is not text: put {{…}} in quotes")
        if event.value == "<<":  # It could hide a `publish: false`.
            raise BadFrontMatter("has a << merge key, which YAML 1.2 lacks")
        return event.value

    def value_of(event: Any, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise BadFrontMatter(_TOO_DEEP)
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = _plain_scalar(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [value_of(each, depth + 1) for each in entries()]
        elif isinstance(event, yaml.MappingStartEvent):
            pairs = [(key_of(key), value_of(next(events), depth + 1)) for key in entries()]
            value = unique_members(pairs)
        elif event.anchor in anchors:
            value = anchors[event.anchor]
        else:
            raise BadFrontMatter("has an alias that is unknown or nested in itself: quote the *")
        anchors[event.anchor] = value
        return value

    roots = [value_of(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    return roots[0] if len(roots) == 1 else roots or {}


def _plain_scalar(text: str) -> Value:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    with suppress(ValueError):
        if str(number := float(text) if "." in text else int(text)) == text:
            return number  # 1.10 and 007 would lose their spelling, so they stay text.
    return text
