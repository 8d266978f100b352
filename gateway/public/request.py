"""What a visitor's request says, reduced to the parts that can change the answer."""

import re
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from gateway.public.cache import Loaded
from gateway.site.keys import Address
from gateway.site.preview_links import PreviewId
from gateway.web import Headers, Room

# No other header of a request is ever looked at.
DECIDING_HEADERS = frozenset(
    [
        *(b"host", b"accept", b"accept-encoding", b"accept-language", b"range"),
        *(b"if-match", b"if-none-match", b"if-modified-since", b"if-unmodified-since", b"if-range"),
        b"authorization",
    ]
)
PREFLIGHT_HEADERS = frozenset([b"origin", b"access-control-request-method"])
ENCODINGS = (b"br", b"gzip")  # The best comes first.

_BASIC = re.compile(rb"(?i:basic) +([+/0-9A-Za-z]+=*)[ \t]*")
_CODING = re.compile(rb"([a-z*-]+)(?:[ \t]*;[ \t]*q=(0(?:\.[0-9]*)?|1(?:\.0*)?))?")


@dataclass(slots=True)
class Visit:
    """One request to one site."""

    method: str
    address: Address
    root: str  # This is the site's path as the visitor sees it, which is `/` at its own origin.
    path: str | None  # It is decoded and collapsed, or None if the root lacks its final slash.
    query: bytes
    headers: dict[bytes, bytes]  # These are the deciding headers, with their `essence` as values.
    loaded: Loaded
    preview: PreviewId | None = None
    # A limit on guesses needs the peer, and header lines that include any `X-Forwarded-For`.
    sender: tuple[tuple[str, int] | None, bytes] = (None, b"")
    room: Room | None = None


def essence(name: bytes, value: bytes) -> bytes:
    """As much of a deciding header as matters, so that more visitors can share one response."""
    if name == b"accept":
        return b"text/html" if b"text/html" in value else b""
    if name == b"accept-encoding":
        return preferred_encoding(value) or b""
    if name == b"authorization":
        basic = _BASIC.fullmatch(value)
        return basic[1] if basic else b""
    return value


def deciding_headers(headers: Headers) -> dict[bytes, bytes]:
    joined: dict[bytes, bytes] = {}
    for name, value in headers:
        if name in DECIDING_HEADERS or name in PREFLIGHT_HEADERS:
            joined[name] = b"%s, %s" % (joined[name], value) if name in joined else value
    return {name: essence(name, value) for name, value in joined.items()}


def preferred_encoding(accept_encoding: bytes) -> bytes | None:
    """This follows RFC 9110, section 12.5.3. None means unencoded."""
    codings = (_CODING.fullmatch(each.strip()) for each in accept_encoding.lower().split(b","))
    weights = {coding[1]: float(coding[2] or 1) for coding in codings if coding}
    others = weights.get(b"*", 0)
    best = max(ENCODINGS, key=lambda name: weights.get(name, others))
    weight = weights.get(best, others)
    return best if weight > 0 and weight >= weights.get(b"identity", others) else None


def seconds_of(http_date: bytes) -> int | None:
    """Seconds since 1970, or None if it is not a date."""
    try:
        parts = parsedate_tz(http_date.decode("latin-1"))
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
