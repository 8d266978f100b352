"""The headers that the gateway gives a file, and how far a site's own rules may change them."""

import hashlib
import re
import time
from collections.abc import Iterable
from functools import lru_cache

from gateway.public.heads import LIFETIME_SECONDS
from gateway.public.request import seconds_of
from gateway.site.content_types import SVG, is_page, media_type
from gateway.site.rules import Changes
from gateway.web import NO_SNIFF, NO_STORE, Header, Headers

CACHED = (b"cache-control", b"public, max-age=%d" % LIFETIME_SECONDS)
# A picture must not act: it gets no script, no form and no refresh. Its links still work.
SVG_POLICY = (
    b"content-security-policy",
    b"script-src 'none'; sandbox allow-same-origin allow-top-navigation-by-user-activation "
    b"allow-popups allow-popups-to-escape-sandbox",
)

_UNLISTED = {b"x-robots-tag": b"noindex, nofollow", b"referrer-policy": b"no-referrer"}
# No `allow-same-origin`, so a page gets an opaque origin. A link may open an ordinary window.
_SANDBOX = (
    b"content-security-policy",
    b"sandbox allow-scripts allow-forms allow-modals allow-downloads allow-pointer-lock "
    b"allow-popups allow-popups-to-escape-sandbox allow-top-navigation-by-user-activation",
)
# To a sandboxed page its own files are another origin's, and modules and fonts then need CORS.
# A browser refuses such a page altogether if it has an opener policy.
_FOR_A_SANDBOX = {
    b"access-control-allow-origin": b"*",
    b"cross-origin-resource-policy": b"cross-origin",
    b"cross-origin-opener-policy": b"unsafe-none",
}
_NO_EMBEDDING = (b"cross-origin-resource-policy", b"same-origin")
_FOR_SHARED_CACHES = re.compile(rb".+cache-control|surrogate-control|edge-control")
_OF_THE_BODY = frozenset([b"content-type", b"content-encoding", b"content-language", NO_SNIFF[0]])
_WHOLE_ORIGIN = re.compile(
    rb"strict-transport-security|clear-site-data|alt-svc|nel|report-to|accept-ch"
    rb"|origin-agent-cluster|service-worker-allowed"
)
_LIFETIME = re.compile(rb".*cache-control|surrogate-control|edge-control|expires")
_SHORT = re.compile(
    rb"public|private|no-transform|(must|proxy)-revalidate|(max-age|s-maxage)=([1-5]?[0-9]|60)"
)


@lru_cache(maxsize=256)
def describe(
    content_type: str, encoding: bytes | None, vary: bytes, may_run_scripts: bool
) -> tuple[Header, ...]:
    headers = [(b"content-type", content_type.encode()), NO_SNIFF, CACHED]
    if vary:
        headers.append((b"vary", vary))
    if encoding:
        headers.append((b"content-encoding", encoding))
    if media_type(content_type) == SVG and not may_run_scripts:
        headers.append(SVG_POLICY)
    return tuple(headers)


def without_body(headers: Headers) -> Headers:
    """Returns what a 304 or a refusal keeps of a file's headers. CORS needs the site's own."""
    return [header for header in headers if header[0] not in _OF_THE_BODY]


def never_stored(headers: Headers) -> Headers:
    return [*(each for each in headers if not _LIFETIME.fullmatch(each[0])), NO_STORE]


def unlisted(headers: Headers) -> Headers:
    """Keeps a preview's address, which may be its only protection, out of indexes and caches."""
    return never_stored(_overridden(headers, _UNLISTED))


def sandboxed(headers: Headers) -> Headers:
    """Keeps a preview's scripts off the shared origin. The site's policy can only narrow this."""
    return [*_overridden(headers, _FOR_A_SANDBOX), _SANDBOX]


def _overridden(headers: Headers, fixed: dict[bytes, bytes]) -> Headers:
    return [*(each for each in headers if each[0] not in fixed), *fixed.items()]


def private(headers: Headers, set_cookies: Iterable[Header]) -> Headers:
    """Lets only the browser keep what took a password or a key, and no other site embed it."""
    own = dict(headers)
    directives = (each.strip() for each in own.get(CACHED[0], b"").lower().split(b","))
    shared = (b"public", b"private", b"s-maxage")
    kept = [each for each in directives if each and not each.startswith(shared)]
    result = [
        (name, value)
        for name, value in headers
        if name != CACHED[0] and not _FOR_SHARED_CACHES.fullmatch(name)
    ]
    added = [(CACHED[0], b", ".join([b"private", *kept])), *set_cookies]
    if _NO_EMBEDDING[0] not in own:
        added.append(_NO_EMBEDDING)
    # They follow the first header, since a replay expects `Age` first and a 206's span last.
    return result[:1] + added + result[1:]


def uncached(headers: Headers) -> Headers:
    return [*(each for each in headers if each[0] != NO_STORE[0]), NO_STORE]


def preflight(changes: Changes, origin: bytes) -> Headers | None:
    """Returns the site's CORS headers, if they allow this origin."""
    if changes.get(b"access-control-allow-origin") not in (b"*", origin):
        return None
    return [
        (name, value)
        for name, value in changes.items()
        if value is not None and name.startswith((b"access-control-", b"vary"))
    ]


def fingerprint(changes: Changes) -> bytes:
    """Returns an ETag's suffix for the changes, since a 304 cannot take a header back."""
    return b"-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:12].encode()


def with_changes(
    headers: Headers, changes: Changes, *, shares_origin: bool, own_file: bool
) -> Headers:
    """Applies a site's header rules. `own_file` is false for a miss, a fallback or a redirect."""
    merged: Changes = dict(headers)
    kinds = [merged.get(b"content-type"), changes.get(b"content-type") if own_file else None]
    media = [media_type(kind.decode()) for kind in kinds if kind]
    is_asset = own_file and not any(map(is_page, media))
    for name, value in changes.items():
        if name in (b"content-type", b"content-encoding"):
            allowed = own_file and bool(value)
        elif name == b"vary":
            value, allowed = b", ".join(filter(None, [merged.get(name), value])), True
        else:
            allowed = not (
                _LIFETIME.fullmatch(name) or (shares_origin and _WHOLE_ORIGIN.fullmatch(name))
            )
        if allowed:
            merged[name] = value
    lifetimes = {name: value for name, value in changes.items() if _LIFETIME.fullmatch(name)}
    merged |= _of_an_asset(lifetimes) if is_asset else _within_the_heads_lifetime(lifetimes)
    result = [(name, value) for name, value in merged.items() if value is not None]
    if SVG in media and shares_origin and SVG_POLICY not in result:
        result.append(SVG_POLICY)  # A second policy can only narrow the first.
    return result


def _of_an_asset(lifetimes: Changes) -> Changes:
    """Returns the site's lifetimes, without the gateway's if that would override `Expires`."""
    return {CACHED[0]: None, **lifetimes} if lifetimes.get(b"expires") else lifetimes


def _within_the_heads_lifetime(lifetimes: Changes) -> Changes:
    """Shortens the site's lifetimes. One always stays, or a browser would guess its own."""
    kept: Changes = {}
    expires = lifetimes.get(b"expires")
    # Caches take a date that they cannot read, such as 0, to be in the past.
    if expires and (seconds_of(expires) or 0) < time.time() + LIFETIME_SECONDS:
        kept = {b"expires": expires, CACHED[0]: b"no-cache"}
    elif not lifetimes.get(*CACHED):
        kept = {CACHED[0]: b"no-cache"}
    for name, value in lifetimes.items():
        if value and name != b"expires" and (shortened := _shortened(value)):
            kept[name] = shortened
    return kept


def _shortened(cache_control: bytes) -> bytes:
    """Returns the directives that end within a head's lifetime, of which there may be none."""
    directives = [each.strip() for each in cache_control.lower().split(b",")]
    if b"no-store" in directives or b"no-cache" in directives:
        return cache_control
    kept = list(filter(_SHORT.fullmatch, directives))
    if kept and not any(each.startswith(b"max-age") for each in kept):
        kept.append(b"max-age=%d" % LIFETIME_SECONDS)
    return b", ".join(kept)
