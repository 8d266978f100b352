"""Which keys are valid, and what may be done to them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

MAX_KEY_UNITS = 512  # UTF-16 units, as the Worker counts them
MAX_KEY_BYTES = 1024  # S3 and R2 hold no longer key.
_DAY = 86_400


class Writes(Enum):
    ANY = auto()
    SAME_BYTES = auto()  # Any request may write, but an existing object is never replaced.
    CONDITIONAL = auto()
    ONCE = auto()  # A write must be on the condition that the key is absent.


@dataclass(frozen=True, slots=True)
class Area:
    """The rules for every key under one top-level prefix."""

    writes: Writes
    deletable: bool = False
    shared: bool = False  # Several sites may rely on one object.
    presigned: bool = False  # Browsers upload here, with bytes that are unknown at signing time.
    streamed: bool = False  # A body is checked as it passes, so its digest need not be signed.
    essential: bool = False  # Still written on a full disk, to free it or to revoke a token.
    lifetime: int | None = None  # The store may drop an object after this many seconds.


AREAS = {
    "sites": Area(Writes.CONDITIONAL),
    "cap": Area(Writes.CONDITIONAL, essential=True),
    "ops": Area(Writes.ONCE),
    "ns": Area(Writes.ONCE),
    "up": Area(Writes.ONCE, deletable=True, presigned=True, lifetime=_DAY),
    "s": Area(Writes.SAME_BYTES, shared=True),
    "m": Area(Writes.ANY, deletable=True),
    "tok": Area(Writes.ANY, deletable=True),
    "dev": Area(Writes.ANY, deletable=True),
    "q": Area(Writes.ANY, deletable=True, essential=True, lifetime=2 * _DAY),
    "trust": Area(Writes.ONCE),
    "revoked": Area(Writes.ONCE, essential=True),
    "delegate": Area(Writes.ONCE),
    "members": Area(Writes.ONCE),
    "manifest": Area(Writes.ONCE),
    "content": Area(Writes.ONCE),
    "version": Area(Writes.ONCE),
    "history": Area(Writes.ONCE),
    "event": Area(Writes.ONCE, essential=True),
    "draft": Area(Writes.CONDITIONAL),
    "vault": Area(Writes.ONCE, deletable=True),
    "pack": Area(Writes.ONCE, streamed=True),
    "index": Area(Writes.ONCE),
    "plan": Area(Writes.ANY),
    "ledger": Area(Writes.CONDITIONAL, essential=True),
    "layout": Area(Writes.CONDITIONAL),
    "domains": Area(Writes.CONDITIONAL),
    "mark": Area(Writes.CONDITIONAL, essential=True),
    "traffic": Area(Writes.ANY, deletable=True),
}


@dataclass(frozen=True, slots=True)
class Policy:
    """Which keys a proxy accepts. The strict emulator uses the Worker's."""

    areas: Mapping[str, Area]
    forbidden: re.Pattern[str]  # No key may contain a match.
    max_key_bytes: int = MAX_KEY_BYTES
    allows_final_slash: bool = False
    min_cap: int = 0

    def area_of(self, key: str) -> Area:
        """Returns the area of a valid key or prefix."""
        return self.areas[key.partition("/")[0]]

    def prefix_fault(self, text: str) -> str | None:
        """Returns why `text` is not a key, or None if it is one but for any final slash."""
        area, slash, _ = text.partition("/")
        if not slash or area not in self.areas:
            return f"a key starts with one of {'/, '.join(self.areas)}/"
        if found := self.forbidden.search(text):
            return f"a key cannot contain {found[0]!a}"
        if len(text) <= MAX_KEY_UNITS // 2:  # No character has over two units or four bytes.
            return None
        if len(text.encode("utf-16-le")) > 2 * MAX_KEY_UNITS:
            return f"a key has at most {MAX_KEY_UNITS} UTF-16 units"
        if len(text.encode()) > self.max_key_bytes:
            return f"a key has at most {self.max_key_bytes:,} bytes"
        return None

    def key_fault(self, text: str) -> str | None:
        if text.endswith("/") and not self.allows_final_slash:
            return self.prefix_fault(text) or "a key cannot end in a slash"
        return self.prefix_fault(text)


# A newline would make the signed text ambiguous. Lone surrogates stand for invalid UTF-8.
POLICY = Policy(AREAS, re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|/\.{0,2}/|/\.{1,2}\Z"))

area_of = POLICY.area_of


def is_key(text: str) -> bool:
    return POLICY.key_fault(text) is None
