"""A note's YAML 1.2, TOML or JSON front matter, as JSON values.

Front matter says whether a note is private, so what cannot be read for certain is refused.
"""

import json
import re
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import suppress

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from gateway.json_shape import unique_members
from gateway.render.markdown.text import fold, nfc
from gateway.site.records import MAX_SAFE_INTEGER

Value = str | bool | int | float | list["Value"] | dict[str, "Value"] | None

MAX_CHARACTERS = 32 * 1024
MAX_DEPTH = 16

_OPENING = re.compile(r"[\s\ufeff]*(---|\+\+\+)[ \t]*\n")
_WITH_LANGUAGE = re.compile(r"[\s\ufeff]*--- ?(js|javascript|json|toml|ya?ml)[ \t]*\n")
_CLOSING = {
    "---": re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE),
    "+++": re.compile(r"^\+\+\+[ \t]*$", re.MULTILINE),
}
_JSON_OPENING = re.compile(r'[\s\ufeff]*(?=\{\s*"[^"\n]*"\s*:)')
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep"


class BadFrontMatter(Exception):
    """Its message completes "The front matter …"."""


def split(text: str) -> tuple[dict[str, Value], str]:
    """Returns the members, with their keys in lower case, and the text that follows them."""
    if named := _WITH_LANGUAGE.match(text):
        raise BadFrontMatter(f"starts with ---{named[1]}: write it as YAML, after a plain --- line")
    if opening := _JSON_OPENING.match(text):
        return _split_json(text[opening.end() :])
    if not (opening := _OPENING.match(text)):
        return {}, text
    if not (closing := _CLOSING[opening[1]].search(text, opening.end())):
        raise BadFrontMatter(f"has no closing {opening[1]} line")
    if closing.start() - opening.end() > MAX_CHARACTERS:
        raise BadFrontMatter(f"is over {MAX_CHARACTERS:,} characters")
    source, rest = text[opening.end() : closing.start()], text[closing.end() :]
    if opening[1] == "+++":
        try:
            return _members_of(tomllib.loads(source)), rest
        except (ValueError, RecursionError) as error:
            raise BadFrontMatter(f"is not TOML: {error}") from None
    root = _compose(source, first_line=opening[0].count("\n") + 1)
    if root is not None and not isinstance(root, MappingNode):
        raise BadFrontMatter("must be lines of `key: value`, with a space after the colon")
    return _Expansion().members(root, depth=0) if root else {}, rest


def items(value: Value) -> Iterator[Value]:
    """Yields a value, or a list's items at any depth. To YAML, `[[note]]` is a list in a list."""
    if isinstance(value, list):
        for item in value:
            yield from items(item)
    else:
        yield value


def _split_json(text: str) -> tuple[dict[str, Value], str]:
    try:
        decoder = json.JSONDecoder(object_pairs_hook=unique_members)
        table, end = decoder.raw_decode(text[:MAX_CHARACTERS])
        json.dumps(table, ensure_ascii=False).encode()  # An escape can spell half a character.
    except (ValueError, RecursionError) as error:
        raise BadFrontMatter(
            f"is not JSON of up to {MAX_CHARACTERS:,} characters: {error}"
        ) from None
    return _members_of(table), text[end:]


def _members_of(table: dict[str, object]) -> dict[str, Value]:
    def converted(value: object, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise BadFrontMatter(_TOO_DEEP)
        if isinstance(value, dict):
            return {key: converted(member, depth + 1) for key, member in value.items()}
        if isinstance(value, list):
            return [converted(item, depth + 1) for item in value]
        if isinstance(value, bool | None):
            return value
        return _scalar(nfc(str(value)), kind=type(value).__name__)

    members = {fold(key).strip(): converted(value, 1) for key, value in table.items()}
    if len(members) < len(table):
        raise BadFrontMatter("has a key twice")
    return members


def _compose(source: str, first_line: int) -> Node | None:
    try:
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            root: Node | None = YAML(typ="safe", pure=True).compose(source)
    except MarkedYAMLError as error:
        line = first_line + (error.problem_mark or error.context_mark).line
        raise BadFrontMatter(f"is not YAML at line {line}: {error.problem}") from None
    except RecursionError:
        raise BadFrontMatter(_TOO_DEEP) from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        raise BadFrontMatter("has a character, escape or directive that YAML forbids") from None
    return root


class _Expansion:
    """Turns nodes into values. Each use of an alias counts towards the limit on their size."""

    def __init__(self) -> None:
        self._budget = 2 * MAX_CHARACTERS

    def members(self, node: MappingNode, depth: int) -> dict[str, Value]:
        members: dict[str, Value] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise BadFrontMatter("has a key that is not text: put {{…}} in quotes")
            if key.value == "<<":  # It could hide a `publish: false`.
                raise BadFrontMatter("has a << merge key, which YAML 1.2 lacks")
            name = self._text(key) if depth else fold(self._text(key)).strip()
            if name in members:
                raise BadFrontMatter(f"has the key {name!r} twice")
            members[name] = self._value(value, depth + 1)
        return members

    def _value(self, node: Node, depth: int) -> Value:
        self._spend(1)
        if depth > MAX_DEPTH:
            raise BadFrontMatter(_TOO_DEEP)
        if isinstance(node, MappingNode):
            return self.members(node, depth)
        if isinstance(node, ScalarNode):
            return _scalar(self._text(node), kind=str(node.tag).rpartition(":")[2])
        return [self._value(item, depth + 1) for item in node.value]

    def _text(self, node: ScalarNode) -> str:
        self._spend(len(node.value))
        try:  # JSON-style escapes spell an emoji as two surrogates.
            return nfc(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeError:
            raise BadFrontMatter("has an escape that is not a character") from None

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise BadFrontMatter("is too large once its aliases are expanded")


def _scalar(text: str, kind: str) -> Value:
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind in ("int", "float"):
        with suppress(ValueError):
            number = int(text) if kind == "int" else float(text)
            if str(number) == text and abs(number) <= MAX_SAFE_INTEGER:  # 1.10 and 007 stay text.
                return number
    return text
