"""Limits on the shape of JSON, which its size in bytes says little about.

Two or three bytes of text can decode to an object of 60 bytes, and fail validation with an error of
a thousand.
"""

import re
from itertools import islice
from typing import Any, NamedTuple

# Everything up to the next value inside an array or object, or else to the end. It matches at any
# position of any text, so that no part is scanned twice.
_UP_TO_A_VALUE = re.compile(
    rb"""(?> [^"\[{,]++ | "(?>[^"\\]++|\\.?)*+"? | [\[{](?=\s*+[\]}]) )*+ ([\[{,]|\Z)""",
    re.VERBOSE | re.DOTALL,
)

_MAX_NAMES = 8192  # Each unknown name in an object costs the validator an error.


class Shape(NamedTuple):
    """The most that the outermost value may hold."""

    depth: int
    values: int
    members: int  # of one array or object

    def excess(self, json: object) -> str | None:
        """Returns what decoded JSON has too much of, as the end of a sentence about it."""
        level, values = [json], 0
        for _ in range(self.depth + 1):
            below: list[object] = []
            for value in level:
                if isinstance(value, dict | list):
                    values += len(value)
                    if values > self.values:
                        return f"has over {self.values:,} values"
                    if len(value) > self.members:
                        return f"has over {self.members:,} members in one object or array"
                    below += value.values() if isinstance(value, dict) else value
            if not (level := below):
                return None
        return f"is nested over {self.depth} levels deep"


def count_values(text: bytes | bytearray, up_to: int) -> int:
    """Counts the values that a `Shape` would find in JSON text, without decoding any of them."""
    return sum(1 for match in islice(_UP_TO_A_VALUE.finditer(text), up_to) if match[1])


def unique_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members) > _MAX_NAMES:
        raise ValueError(f"an object has over {_MAX_NAMES} members")
    unique: dict[str, Any] = {}
    for name, value in members:
        if name in unique:  # a second `selection` would silently undo the first
            raise ValueError(f"{name[:80]!r} is given twice")
        unique[name] = value
    return unique
