"""What a visitor's request says, reduced to the parts that can change the answer."""

import re
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from gateway.public.cache import Loaded
from gateway.site.keys import Address
from gateway.site.lookup import collapsed
from gateway.site.preview_links import KEY_PARAMETER, PreviewId
from gateway.site.traffic import Hit
from gateway.web import Header, Headers, Room, Sender, decode_path

# No other header is looked at, except those of a `Sender`, which only decide who is admitted.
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
_COOKIES = re.compile(rb"\n[Cc](?i:ookie):([^\r\n]*)")
_CODING = re.compile(rb"([a-z*-]+)(?:[ \t]*;[ \t]*q=(0(?:\.[0-9]*)?|1(?:\.0*)?))?")


@dataclass(slots=True)
class Visit:
    """One request to one site."""

    method: str
    address: Address
    root: str  # The site's path as the visitor sees it, which is `/` at its own origin.
    path: str | None  # Decoded and collapsed, or None if the root lacks its final slash.
    query: bytes
    headers: dict[bytes, bytes]  # The deciding headers, with their `essence` as values.
    loaded: Loaded
    preview: PreviewId | None = None
    public_url: str | None = None  # The gateway's, if it has been told.
    preview_key: bytes = b""  # From the query, which no longer has it.
    sender: Sender = (None, b"")
    room: Room | None = None
    set_cookies: frozenset[Header] = frozenset()  # Added as the visit is admitted.

    def hit(self, status: int, *, is_page: bool = False) -> Hit | None:
        """Returns what an answer counts as in the site's traffic. A preview's does not count."""
        is_page_view = is_page and status in (200, 304) and self.method == "GET"
        return None if self.preview else Hit(self.address, self.path, status, is_page_view)


def path_in_site(raw: bytes) -> str:
    return collapsed(decode_path(raw))


def essence(name: bytes, value: bytes) -> bytes:
    """Returns as much of a deciding header as matters, so that more visitors share a response."""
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


def split_preview_key(query: bytes) -> tuple[bytes, bytes]:
    """Returns the query without a preview's key, which no redirect may pass on, and the key."""
    start, pairs = KEY_PARAMETER.encode() + b"=", query.split(b"&")
    key = next((pair.removeprefix(start) for pair in pairs if pair.startswith(start)), b"")
    return b"&".join(pair for pair in pairs if not pair.startswith(start)), key


def cookies_named(name: bytes, lines: bytes) -> list[bytes]:
    """Returns every value, so that a cookie which another site has planted cannot hide ours."""
    start, pairs = name + b"=", map(bytes.strip, b";".join(_COOKIES.findall(lines)).split(b";"))
    return [pair.removeprefix(start) for pair in pairs if pair.startswith(start)]


def set_cookie(name: bytes, value: bytes) -> Header:
    """Returns a header for one host. If `name` starts with `__Host-`, no sibling can replace it.

    `SameSite=None` keeps a framed page working, and `Partitioned` ties that to the framing site.
    """
    attributes = b"Path=/; Secure; HttpOnly; SameSite=None; Partitioned"
    return b"set-cookie", b"%s=%s; %s" % (name, value, attributes)


def preferred_encoding(accept_encoding: bytes) -> bytes | None:
    """Chooses as in RFC 9110, section 12.5.3. None means unencoded."""
    codings = (_CODING.fullmatch(each.strip()) for each in accept_encoding.lower().split(b","))
    weights = {coding[1]: float(coding[2] or 1) for coding in codings if coding}
    others = weights.get(b"*", 0)
    best = max(ENCODINGS, key=lambda name: weights.get(name, others))
    weight = weights.get(best, others)
    return best if weight > 0 and weight >= weights.get(b"identity", others) else None


def seconds_of(http_date: bytes) -> int | None:
    """Returns seconds since 1970, or None if it is not a date."""
    try:
        parts = parsedate_tz(http_date.decode("latin-1"))
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
