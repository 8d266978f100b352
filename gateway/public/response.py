"""What one artifact answers to one request: the rule or file, its conditions and its headers."""

import hashlib
import re
from dataclasses import dataclass, field

from starlette.types import Scope

from gateway.public.bodies import Bodies, Body, File
from gateway.public.cache import Loaded
from gateway.public.heads import LIFETIME_SECONDS
from gateway.public.versions import Version
from gateway.site.content_types import HTML, SVG, content_type_of, is_page, is_page_part, media_type
from gateway.site.keys import Address
from gateway.site.lookup import NOT_FOUND_PAGE
from gateway.site.rules import Action, Changes
from gateway.web import (
    NO_SNIFF,
    NO_STORE,
    Headers,
    Response,
    content_length,
    refusal,
    response_with,
)
from signer import Code

# A 200 or 304 depends on the method, the path and these, and on nothing else in the request.
DECIDING_HEADERS = frozenset(
    [b"host", b"accept-encoding", b"if-match", b"if-none-match", b"if-range", b"range"]
)


@dataclass(slots=True)
class Visit:
    address: Address
    root: str  # where the site is: its `/p/…/` path, or `/` at an origin of its own
    path: str | None  # decoded, from the root; None if even the root's slash is missing
    scope: Scope
    headers: dict[bytes, bytes]
    loaded: Loaded = field(default_factory=dict)

    @property
    def shares_origin(self) -> bool:
        return self.root != "/"


def deciding_headers(scope: Scope) -> dict[bytes, bytes]:
    headers: dict[bytes, bytes] = {}
    for name, value in scope["headers"]:
        if name in DECIDING_HEADERS:
            headers[name] = b"%s, %s" % (headers[name], value) if name in headers else value
    return headers


CACHED = (b"cache-control", b"public, max-age=%d" % LIFETIME_SECONDS)
# A picture must not act: no script, and with the sandbox no form and no refresh. Links still work.
SVG_POLICY = (
    b"content-security-policy",
    b"script-src 'none'; sandbox allow-same-origin allow-top-navigation-by-user-activation "
    b"allow-popups allow-popups-to-escape-sandbox",
)
_ACCEPT_RANGES = (b"accept-ranges", b"bytes")
_KEPT_IN_304 = (b"etag", b"x-object-etag", b"vary", b"cache-control")
_NOT_FOUND_HTML = (
    b'<!doctype html><html lang="en"><meta charset="utf-8"><title>Not found</title>'
    b'<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
    b'content="light dark"><h1>Not found</h1><p>There is no page at this address.</p></html>\n'
)


class Responder:
    def __init__(self, bodies: Bodies, version: Version, visit: Visit, path: str) -> None:
        self._bodies = bodies
        self._version = version
        self._rules = version.rules(path, visit.loaded)
        self._visit = visit
        self._path = path
        self._changes = self._rules.header_changes(path)

    def reply(self) -> Response:
        found = self._version.find(self._path, self._visit.loaded)
        if rule := self._rules.action(self._path, file_exists=found is not None):
            return self._follow(rule, file_exists=found is not None)
        if found is None:
            return self._miss(404)
        candidate, file = found
        if candidate.needs_slash:
            return self._amended(add_slash(self._visit.scope))
        return self._send(file, own_file=True)

    def _follow(self, rule: Action, *, file_exists: bool) -> Response:
        if rule.is_redirect:
            location = rule.location(self._visit.root, self._visit.scope["query_string"])
            return self._amended(_redirect(rule.status, location))
        found = self._version.find(rule.file_path, self._visit.loaded)
        if rule.status != 200:
            return self._miss(rule.status, found[1] if found else None)
        # A page in place of a missing script would only turn a 404 into a syntax error.
        is_fallback = rule.is_wildcard and not file_exists
        misleads = is_fallback and is_page_part(content_type_of(self._path))
        if found is None or (misleads and is_page(found[1].content_type)):
            return self._miss(404)
        return self._send(found[1], own_file=False)

    def _miss(self, status: int, page: File | None = None) -> Response:
        page = page or self._version.file(NOT_FOUND_PAGE, self._visit.loaded)
        if page is None:
            return self._amended(not_found(self._visit.scope, status))
        body = self._bodies.get(page, self._encoding(page), self._visit.loaded)
        headers = [*_describe(page, body), content_length(body.size)]
        return self._amended(Response(status, headers, self._bodies.content(page, body), body))

    def _send(self, file: File, *, own_file: bool) -> Response:
        """Conditions are weighed in the order of RFC 9110, section 13.2.2."""
        asked, span = self._visit.headers, None
        etag = validator(file.etag, self._changes)
        if b"range" in asked and asked.get(b"if-range", etag) == etag:
            span = wanted_span(asked[b"range"], file.size)
        encoding = self._encoding(file) if span is None else None
        if b"if-match" not in asked and (known := asked.get(b"if-none-match")):
            # Any encoding that the visitor already has will do, so no body has to be read.
            for coding in (encoding, None) if known != b"*" else ():
                etag = validator(_encoded_etag(file, coding), self._changes)
                if matches_weakly(known, etag):
                    return self._not_modified(file, etag, own_file=own_file)
        body = self._bodies.get(file, encoding, self._visit.loaded)
        etag = validator(_encoded_etag(file, body.encoding), self._changes)
        if not matches_strongly(asked.get(b"if-match", b"*"), etag):
            return refusal(Code.PRECONDITION_FAILED)
        if matches_weakly(asked.get(b"if-none-match", b""), etag):
            return self._not_modified(file, etag, own_file=own_file)
        headers = self._changed(_describe(file, body), own_file=own_file)
        headers += [(b"etag", etag), (b"x-object-etag", file.etag), _ACCEPT_RANGES]
        if span is None:
            headers.append(content_length(body.size))
            return Response(200, headers, self._bodies.content(file, body), body)
        if not span:
            return Response(416, [_content_range(b"*", file), content_length(0), NO_STORE])
        headers += [_content_range(b"%d-%d" % (span[0], span[-1]), file), content_length(len(span))]
        return Response(206, headers, self._bodies.content(file, body, span), body)

    def _not_modified(self, file: File, etag: bytes, *, own_file: bool) -> Response:
        headers = self._changed(_describe(file, None), own_file=own_file)
        headers += [(b"etag", etag), (b"x-object-etag", file.etag)]
        return Response(304, [header for header in headers if header[0] in _KEPT_IN_304])

    def _encoding(self, file: File) -> bytes | None:
        accepted = self._visit.headers.get(b"accept-encoding")
        return preferred_encoding(accepted) if accepted and file.is_compressible else None

    def _amended(self, reply: Response) -> Response:
        reply.headers = self._changed(reply.headers, own_file=False)
        return reply

    def _changed(self, headers: Headers, *, own_file: bool) -> Headers:
        if not self._changes:
            return [*headers]
        shared = self._visit.shares_origin
        return with_changes(headers, self._changes, shares_origin=shared, own_file=own_file)


def _encoded_etag(file: File, encoding: bytes | None) -> bytes:
    return b'%s-%s"' % (file.etag[:-1], encoding) if encoding else file.etag


def _describe(file: File, body: Body | None) -> Headers:
    headers = [(b"content-type", file.content_type.encode()), NO_SNIFF, CACHED]
    if file.is_compressible:
        headers.append((b"vary", b"Accept-Encoding"))
    if body and body.encoding:
        headers.append((b"content-encoding", body.encoding))
    if media_type(file.content_type) == SVG:
        headers.append(SVG_POLICY)
    return headers


def add_slash(scope: Scope) -> Response:
    query = scope["query_string"]
    # Only an encoded backslash is safe: a browser reads `/\host` as `//host`.
    path = scope["raw_path"].replace(b"\\", b"%5C")
    return _redirect(308, path + (b"/?" + query if query else b"/"))


def not_found(scope: Scope, status: int = 404) -> Response:
    if any(name == b"accept" and b"text/html" in value for name, value in scope["headers"]):
        reply = response_with(status, HTML.encode(), _NOT_FOUND_HTML, CACHED)
    else:
        reply = refusal(Code.NOT_FOUND, CACHED)
        reply.status = status
    reply.headers.append((b"vary", b"Accept"))
    return reply


def reads_only() -> Response:
    reply = refusal(Code.METHOD_NOT_ALLOWED)
    reply.headers.append((b"allow", b"GET, HEAD"))
    return reply


def _redirect(status: int, location: bytes) -> Response:
    return Response(status, [(b"location", location), content_length(0), CACHED])


def _content_range(span: bytes, file: File) -> tuple[bytes, bytes]:
    return b"content-range", b"bytes %s/%d" % (span, file.size)


ENCODINGS = (b"br", b"gzip")  # best first

_CODING = re.compile(rb"([a-z*-]+)(?:[ \t]*;[ \t]*q=(0(?:\.[0-9]*)?|1(?:\.0*)?))?")
_RANGE = re.compile(rb"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)


def preferred_encoding(accept_encoding: bytes) -> bytes | None:
    """Section 12.5.3. None means unencoded."""
    codings = (_CODING.fullmatch(each.strip()) for each in accept_encoding.lower().split(b","))
    weights = {coding[1]: float(coding[2] or 1) for coding in codings if coding}
    others = weights.get(b"*", 0)
    best = max(ENCODINGS, key=lambda name: weights.get(name, others))
    weight = weights.get(best, others)
    return best if weight > 0 and weight >= weights.get(b"identity", others) else None


def matches_strongly(if_match: bytes, etag: bytes) -> bool:
    """Section 13.1.1."""
    return if_match == b"*" or etag in _tags(if_match)


def matches_weakly(if_none_match: bytes, etag: bytes) -> bool:
    """Section 13.1.2."""
    tags = (tag.removeprefix(b"W/") for tag in _tags(if_none_match))
    return if_none_match == b"*" or etag in tags


def wanted_span(header: bytes, size: int) -> range | None:
    """Section 14.1.2. None means the whole file, and an empty range that none of it is there."""
    match = _RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = (int(digits) if digits else None for digits in match.groups())
    if first is None:
        return range(max(0, size - (last or 0)), size)
    if last is None:
        return range(first, size)
    return range(first, min(last + 1, size)) if first <= last else None


def _tags(header: bytes) -> list[bytes]:
    return [tag.strip() for tag in header.split(b",")]  # none of our own tags holds a comma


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
