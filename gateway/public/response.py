"""What one version answers to one request: which rule or file, and under which conditions.

Nothing here waits. Whatever is not in memory raises `NotLoaded`, and the request is decided anew.
"""

from functools import lru_cache
from urllib.parse import quote

from gateway.public.bodies import (
    LARGE_BYTES,
    MAX_ENCODED_BYTES,
    MIN_COMPRESSED_BYTES,
    Bodies,
    Body,
    Stopgap,
    suffixes,
)
from gateway.public.dead_ends import no_page, not_found
from gateway.public.files import File, Found
from gateway.public.headers import (
    CACHED,
    describe,
    fingerprint,
    preflight,
    uncached,
    with_changes,
    without_body,
)
from gateway.public.misses import like_misses
from gateway.public.packed import PackedFiles
from gateway.public.readdressed import as_addressed
from gateway.public.request import Visit, seconds_of
from gateway.public.versions import VersionId, Versions
from gateway.site import content_types
from gateway.site.content_types import OCTETS, content_type_of, is_page, precompressed
from gateway.site.ledger import Ledger
from gateway.site.lookup import addresses_of, corrected, is_code, not_found_pages
from gateway.site.rules import NO_RULES, Action, Changes
from gateway.web import (
    NO_STORE,
    Header,
    Headers,
    Response,
    content_length,
    entity_tags,
    refusal,
    wanted_span,
)
from signer import Code

_ACCEPT_RANGES = (b"accept-ranges", b"bytes")
_NO_CONTENT = content_length(0)
_CONDITIONS = frozenset(
    [b"if-match", b"if-none-match", b"if-modified-since", b"if-unmodified-since"]
)
_SIBLING_EXTENSIONS = {b"br": ".br", b"gzip": ".gz"}
_is_compressible = lru_cache(maxsize=256)(content_types.is_compressible)


class Responder:
    """Answers one visit.

    After `reply`, `is_repeatable` says whether a request that differs only in the text of its query
    and its language would get the same answer. For a 206, it may also ask for any other span.
    """

    __slots__ = (
        *("_bodies", "_changes", "_ledger", "_name", "_path", "_rules", "_vary", "_version"),
        *("_is_page", "_versions", "_visit", "is_repeatable"),
    )

    def __init__(
        self, versions: Versions, bodies: Bodies, name: VersionId, ledger: Ledger, visit: Visit
    ) -> None:
        assert visit.path is not None
        self._versions = versions
        self._bodies = bodies
        self._name = name
        self._ledger = ledger
        self._visit = visit
        self._path = visit.path
        self._version = versions.get(name, visit.loaded)
        self._rules = self._version.rules(visit.path, visit.loaded)
        self._changes: Changes = {}
        self._vary = b""
        self._is_page = False
        self.is_repeatable = True

    def reply(self) -> Response:
        reply = self._reply()
        reply.hit = self._visit.hit(reply.status, is_page=self._is_page)
        if reply.status == 404 and isinstance(self._version, PackedFiles):
            reply.also_misses = like_misses(self._version, self._rules, self._visit, self._path)
        return reply

    def _reply(self) -> Response:
        visit, path, rules = self._visit, self._path, self._rules
        if rules is not NO_RULES:
            self._changes = rules.header_changes(path, visit.headers.get(b"host", b""))
        if visit.method == "OPTIONS":
            return self._preflight()
        found = self._version.find(path, visit.loaded)
        self._version.preload()
        exists = found is not None and found[2] and len(found[1]) >= len(path)
        rule = None if rules is NO_RULES else self._rule(file_exists=exists)
        if found and exists and rule is None and rules is not NO_RULES:
            rule = self._hiding_rule(found[0])
        is_miss = not exists and (rule is None or self._is_fallback(rule))
        if is_miss and (reply := self._instead_of_a_miss(found)):
            return reply
        if rule:
            return self._follow(rule, file_exists=exists)
        if found is None or not exists:
            return self._miss(404)
        file, home, _ = found
        return self._send(file, own_file=True) if home == path else self._move_to(home)

    # Finding the file

    def _rule(self, *, file_exists: bool) -> Action | None:
        query, asked = self._visit.query, self._visit.headers
        _, reads_query, reads_language = self._rules.dependencies(self._path)
        if reads_language:
            self._vary = b"Accept-Language"
        self.is_repeatable = not (reads_language or (reads_query and query))
        return self._rules.action(
            self._path,
            file_exists=file_exists,
            host=asked.get(b"host", b""),
            query=query,
            accept_language=asked.get(b"accept-language", b""),
        )

    def _hiding_rule(self, file: File) -> Action | None:
        """Returns a forced error for another of the page's addresses, which hides it at all."""
        host = self._visit.headers.get(b"host", b"")
        for path in addresses_of(file.path):
            rule = path != self._path and self._rules.action(path, file_exists=True, host=host)
            if rule and rule.status >= 400 and not rule.is_wildcard:
                return rule
        return None

    def _is_fallback(self, rule: Action) -> bool:
        """Returns whether the rule stands in for any missing file, like `/* /index.html 200`."""
        return rule.is_wildcard and not rule.is_redirect and not self._rule(file_exists=True)

    def _instead_of_a_miss(self, near: Found | None) -> Response | None:
        visit, version = self._visit, self._version
        if near:
            file, home, is_exact = near
            home = home if is_exact else corrected(home, file.path)
            # A forced rule for the right path might send the visitor straight back.
            if not self._rules.action(home, file_exists=True, host=visit.headers.get(b"host", b"")):
                return self._move_to(home)
        if not (version.predecessors and is_code(self._path)):
            return None
        old = self._versions.replaced_file(version, self._ledger, self._path, visit)
        return self._send(old, own_file=True) if old else None

    def _follow(self, rule: Action, *, file_exists: bool) -> Response:
        visit = self._visit
        if rule.is_redirect:
            return self._redirect(rule.status, rule.location(visit.root, visit.query))
        found = self._version.find(rule.file_path, visit.loaded)
        file = found[0] if found and found[2] else None
        if rule.status != 200:
            return self._miss(rule.status, file)
        if file is None:
            return self._miss(404)
        # A page in place of a missing script or of data would only turn a 404 into a syntax error.
        if rule.is_wildcard and not file_exists and _names_another_type(self._path, file):
            self._vary = _joined(self._vary, b"Accept")
            if not visit.headers.get(b"accept"):
                return self._miss(404)
        return self._send(file, own_file=False)

    def _move_to(self, path: str) -> Response:
        return self._redirect(308, location_of(self._visit, path))

    def _redirect(self, status: int, location: bytes) -> Response:
        self.is_repeatable &= not self._visit.query
        return self._amended(redirect(status, location))

    def _miss(self, status: int, page: File | None = None) -> Response:
        visit = self._visit
        for name in () if page else not_found_pages(self._path):
            if page := self._version.file(name, visit.loaded):
                break
        if page is None:
            shown = no_page(visit.root if self._path else None)
            return self._amended(not_found(visit.headers, shown, status))
        page = as_addressed(page, self._version, self._visit, self._bodies)
        may_encode = _may_encode(page)
        encoding = visit.headers.get(b"accept-encoding") if may_encode else None
        body = self._body(page, encoding, None)
        headers = self._describe(page.content_type, body.encoding, may_encode, own_file=False)
        headers.append(content_length(body.size))
        return Response(status, headers, self._bodies.content(body, None, visit.room), body)

    def _preflight(self) -> Response:
        asked = self._visit.headers
        headers = preflight(self._changes, asked.get(b"origin", b"*"))
        if headers is None or not asked.keys() >= {b"origin", b"access-control-request-method"}:
            return reads_only()
        return Response(204, [*headers, NO_STORE])

    # Sending the file

    def _send(self, file: File, *, own_file: bool) -> Response:
        """Answers with the file, and weighs conditions in the order of RFC 9110, section 13.2.2."""
        file = as_addressed(file, self._version, self._visit, self._bodies)
        visit, asked, tag = self._visit, self._visit.headers, file.tag()
        etag = b'"' + tag + fingerprint(self._changes) if self._changes else b'"' + tag
        content_type, stored_encoding = self._stored_form(file, own_file=own_file)
        may_encode = not stored_encoding and _may_encode(file)
        span = self._span(file, etag) if b"range" in asked else None
        encoding = asked.get(b"accept-encoding") if may_encode and span is None else None
        sibling = self._sibling(file, encoding) if encoding else None
        dated = self._name.publication

        if not _CONDITIONS.isdisjoint(asked):
            # Any encoding that the visitor holds will do, so no body has to be read for a 304.
            etags = [b'%s%s"' % (etag, suffix) for suffix in suffixes(encoding, sibling)]
            if not self._is_as_expected(etags):
                reply = refusal(Code.PRECONDITION_FAILED)
                return self._refused(reply, content_type, own_file=own_file)
            if (held := self._held(etags)) is not None:
                held = held or b'%s%s"' % (etag, self._body(file, encoding, sibling).suffix)
                headers = self._describe(content_type, None, may_encode, own_file=own_file)
                headers += ((b"etag", held), _object_etag(tag))
                return Response(304, without_body(headers))
            if dated and (seconds_of(asked.get(b"if-modified-since", b"")) or 0) >= dated.second:
                dated = None  # With a date no later than its copy's, wget would discard the answer.

        if span is not None and not span:
            reply = Response(416, [(b"content-range", b"bytes */%d" % file.size), _NO_CONTENT])
            return self._refused(reply, content_type, own_file=own_file)
        body = self._body(file, encoding, sibling)
        encoding = stored_encoding or body.encoding
        headers = self._describe(content_type, encoding, may_encode, own_file=own_file)
        headers += (b"etag", b'%s%s"' % (etag, body.suffix)), _object_etag(tag), _ACCEPT_RANGES
        if dated:
            headers.append((b"last-modified", dated.http_date))
        headers.append(content_length(len(span) if span else body.size))
        if span:  # A replay rewrites these last two for each range.
            position = b"bytes %d-%d/%d" % (span.start, span.stop - 1, file.size)
            headers.append((b"content-range", position))
        content = self._bodies.content(body, span, visit.room)
        return Response(206 if span else 200, headers, content, body)

    def _stored_form(self, file: File, *, own_file: bool) -> tuple[str, bytes | None]:
        """Returns the type of what the file holds, and the encoding that it is already in."""
        if own_file and self._changes and (declared := self._changes.get(b"content-encoding")):
            inner = precompressed(file.path)
            return inner.content_type if inner else file.content_type, declared
        is_packed = file.path[-5:].lower().endswith((".gz", ".br", ".svgz"))
        inner = precompressed(file.path) if is_packed and self._version.kind != "rendered" else None
        # Beside its plain file it is only a compressed copy, which is a download.
        if inner and not self._version.file(file.path.rpartition(".")[0], self._visit.loaded):
            return inner
        return file.content_type, None

    def _span(self, file: File, etag: bytes) -> range | None:
        """Returns the range to send. Only GET has any, and an empty file has none."""
        asked = self._visit.headers
        if self._visit.method != "GET" or not file.size:
            return None
        if (condition := asked.get(b"if-range")) and condition != etag + b'"':
            dated = self._name.publication
            if not (dated and condition == dated.http_date and self._is_unchanged(dated.second)):
                return None
        return wanted_span(asked[b"range"], file.size)

    def _sibling(self, file: File, encoding: bytes) -> File | None:
        if not (self._version.is_indexed or file.size > LARGE_BYTES):
            return None
        return self._version.file(file.path + _SIBLING_EXTENSIONS[encoding], self._visit.loaded)

    def _is_as_expected(self, etags: list[bytes]) -> bool:
        asked = self._visit.headers
        if (expected := asked.get(b"if-match")) is not None:
            return expected == b"*" or any(tag in etags for tag in entity_tags(expected))
        date = asked.get(b"if-unmodified-since")
        second = seconds_of(date) if date and self._name.publication else None
        return second is None or self._is_unchanged(second)

    def _held(self, etags: list[bytes]) -> bytes | None:
        """Returns the ETag of the visitor's copy if that is current, or b"" if it names none."""
        asked = self._visit.headers
        if (known := asked.get(b"if-none-match")) is not None:
            tags = (tag.removeprefix(b"W/") for tag in entity_tags(known))
            return b"" if known == b"*" else next((tag for tag in tags if tag in etags), None)
        second = seconds_of(asked.get(b"if-modified-since", b""))
        return b"" if second is not None and self._is_unchanged(second) else None

    def _is_unchanged(self, since: int) -> bool:
        if since <= self._ledger.latest_date:
            return False
        return self._versions.is_unchanged_since(self._name, since, self._visit.loaded)

    def _body(self, file: File, encoding: bytes | None, sibling: File | None) -> Body:
        visit = self._visit
        if not encoding:
            return self._bodies.plain(file, visit.loaded)
        body = self._bodies.encoded(file, encoding, sibling, visit.loaded)
        self.is_repeatable &= not isinstance(body, Stopgap)
        return body

    # Headers

    def _describe(
        self, content_type: str, encoding: bytes | None, may_encode: bool, *, own_file: bool
    ) -> Headers:
        vary = _joined(self._vary, b"Accept-Encoding") if may_encode else self._vary
        # A prebuilt site's pages can run any script, so its pictures gain nothing by a ban.
        may_run_scripts = self._visit.root == "/" and self._version.kind == "prebuilt"
        headers = [*describe(content_type, encoding, vary, may_run_scripts)]
        headers = self._changed(headers, own_file=own_file) if self._changes else headers
        self._is_page = _is_page_type(headers[0][1])  # A 304 goes on to drop the type.
        return headers

    def _refused(self, reply: Response, content_type: str, *, own_file: bool) -> Response:
        described = self._describe(content_type, None, False, own_file=own_file)
        reply.headers = uncached(reply.headers + without_body(described))
        self.is_repeatable = False
        return reply

    def _amended(self, reply: Response) -> Response:
        if self._vary:
            vary = _joined(self._vary, dict(reply.headers).get(b"vary", b""))
            reply.headers = [*{**dict(reply.headers), b"vary": vary}.items()]
        if self._changes:
            reply.headers = self._changed(reply.headers, own_file=False)
        return reply

    def _changed(self, headers: Headers, *, own_file: bool) -> Headers:
        shared = self._visit.root != "/"
        return with_changes(headers, self._changes, shares_origin=shared, own_file=own_file)


def _object_etag(tag: bytes) -> Header:
    return b"x-object-etag", b'"%s"' % tag


@lru_cache(maxsize=256)
def _is_page_type(content_type: bytes) -> bool:
    return is_page(content_type.decode())


def _may_encode(file: File) -> bool:
    fits = MIN_COMPRESSED_BYTES <= file.size <= MAX_ENCODED_BYTES
    return fits and _is_compressible(file.content_type)


def _names_another_type(path: str, fallback: File) -> bool:
    named = content_type_of(path)
    return named != OCTETS and not is_page(named) and is_page(fallback.content_type)


def _joined(names: bytes, name: bytes) -> bytes:
    if not names:
        return name
    return names if not name or name in names.split(b", ") else b"%s, %s" % (names, name)


def location_of(visit: Visit, path: str) -> bytes:
    """Returns a `Location`. A backslash is encoded, as a browser reads `/\\host` as `//host`."""
    location = (visit.root + quote(path, "/!$&'()*+,;=:@", errors="surrogateescape")).encode()
    return b"%s?%s" % (location, visit.query) if visit.query else location


def redirect(status: int, location: bytes) -> Response:
    return Response(status, [(b"location", location), _NO_CONTENT, CACHED])


def reads_only() -> Response:
    reply = refusal(Code.METHOD_NOT_ALLOWED)
    reply.headers.append((b"allow", b"GET, HEAD"))
    return reply
