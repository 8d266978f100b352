"""How far a site's `_headers` may change a response."""

import hashlib
import re

from gateway.public.heads import LIFETIME_SECONDS
from gateway.site.content_types import SVG, is_page, media_type
from gateway.site.header_rules import Changes
from gateway.web import Headers

CACHED = (b"cache-control", b"public, max-age=%d" % LIFETIME_SECONDS)

# A picture must not act: no script, and with the sandbox no form and no refresh. Links still work.
SVG_POLICY = (
    b"content-security-policy",
    b"script-src 'none'; sandbox allow-same-origin allow-top-navigation-by-user-activation "
    b"allow-popups allow-popups-to-escape-sandbox",
)
_WHOLE_ORIGIN = re.compile(
    rb"strict-transport-security|clear-site-data|alt-svc|nel|report-to|accept-ch"
    rb"|origin-agent-cluster"
)
LIFETIME_HEADER = re.compile(rb".*cache-control|surrogate-control|edge-control|expires")
_SHORT = re.compile(
    rb"public|private|no-transform|(must|proxy)-revalidate|(max-age|s-maxage)=([1-5]?[0-9]|60)"
)


def with_changes(
    headers: Headers, changes: Changes, *, shares_origin: bool, own_file: bool
) -> Headers:
    """`headers` are the gateway's. `own_file` is false for a miss, a fallback or a redirect."""
    merged: Changes = dict(headers)
    kinds = [merged.get(b"content-type"), changes.get(b"content-type") if own_file else None]
    media = [media_type(kind.decode()) for kind in kinds if kind]
    is_asset = own_file and not any(map(is_page, media))
    if is_svg := SVG in media:
        merged.update([SVG_POLICY])
    for name, value in changes.items():
        if name == b"content-type":
            allowed = own_file and bool(value)
        elif LIFETIME_HEADER.fullmatch(name):
            value = value if is_asset or not value else _shortened(value)
            allowed = bool(value)
        else:
            allowed = not (shares_origin and _WHOLE_ORIGIN.fullmatch(name))
        if allowed:
            merged[name] = value
    result = [(name, value) for name, value in merged.items() if value is not None]
    if is_svg and shares_origin and SVG_POLICY not in result:
        result.append(SVG_POLICY)  # a second policy can only narrow the first
    return result


def validator(etag: bytes, changes: Changes) -> bytes:
    """A 304 cannot take a header back from a browser, so other headers make another validator."""
    if not changes:
        return etag
    return b'%s-%s"' % (etag[:-1], hashlib.sha256(repr(changes).encode()).hexdigest()[:12].encode())


def _shortened(cache_control: bytes) -> bytes:
    """What is left of it within a head's lifetime, which may be nothing."""
    directives = [each.strip() for each in cache_control.lower().split(b",")]
    if b"no-store" in directives or b"no-cache" in directives:
        return cache_control
    kept = list(filter(_SHORT.fullmatch, directives))
    if kept and not any(each.startswith(b"max-age") for each in kept):
        kept.append(b"max-age=%d" % LIFETIME_SECONDS)
    return b", ".join(kept)
