"""Which keys exist, and what may be done to them."""

import re
from dataclasses import dataclass
from enum import Enum, auto

MAX_KEY_UNITS = 512  # UTF-16 units, as the Worker counts them
MAX_KEY_BYTES = 1024  # what S3 and R2 hold
_DAY = 86_400

# A newline would make the signed text ambiguous. Lone surrogates stand for invalid UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|/\.{0,2}/|/\.{1,2}\Z")


class Writes(Enum):
    ANY = auto()
    SAME_BYTES = auto()  # any request, but an existing object is never replaced
    CONDITIONAL = auto()
    ONCE = auto()  # only on the condition that the key is absent


@dataclass(frozen=True, slots=True)
class Area:
    """The rules for every key under one top-level prefix."""

    writes: Writes
    deletable: bool = False
    presigned: bool = False  # browsers upload here, with bytes unknown at signing time
    streamed: bool = False  # A body is checked as it passes, so its digest need not be signed.
    lifetime: int | None = None  # seconds until the store may drop an object


AREAS = {
    "sites": Area(Writes.CONDITIONAL),
    "cap": Area(Writes.CONDITIONAL),
    "ops": Area(Writes.ONCE),
    "ns": Area(Writes.ONCE),
    "up": Area(Writes.ONCE, deletable=True, presigned=True, lifetime=_DAY),
    "s": Area(Writes.SAME_BYTES),
    "m": Area(Writes.ANY, deletable=True),
    "tok": Area(Writes.ANY, deletable=True),
    "dev": Area(Writes.ANY, deletable=True),
    "q": Area(Writes.ANY, deletable=True, lifetime=2 * _DAY),
    "trust": Area(Writes.ONCE),
    "revoked": Area(Writes.ONCE),
    "delegate": Area(Writes.ONCE),
    "members": Area(Writes.ONCE),
    "manifest": Area(Writes.ONCE),
    "content": Area(Writes.ONCE),
    "version": Area(Writes.ONCE),
    "history": Area(Writes.ONCE),
    "draft": Area(Writes.CONDITIONAL),
    "vault": Area(Writes.ONCE, deletable=True),
    "pack": Area(Writes.ONCE, streamed=True),
    "index": Area(Writes.ONCE),
    "plan": Area(Writes.ANY),
    "ledger": Area(Writes.CONDITIONAL),
    "layout": Area(Writes.CONDITIONAL),
    "mark": Area(Writes.CONDITIONAL),
}


def area_of(key: str) -> Area:
    """The area of a valid key or prefix."""
    return AREAS[key.partition("/")[0]]


def is_prefix(text: str) -> bool:
    """Whether `text` is a key, or would be one but for a final slash."""
    area, slash, _ = text.partition("/")
    return (
        area in AREAS
        and slash == "/"
        and not _UNSAFE.search(text)
        and len(text.encode()) <= MAX_KEY_BYTES
        and len(text.encode("utf-16-le")) <= 2 * MAX_KEY_UNITS
    )


def is_key(text: str) -> bool:
    return is_prefix(text) and not text.endswith("/")
