"""What one artifact answers to one visit: a rule, a file, or a miss."""

from starlette.types import Scope

from gateway.public import negotiation
from gateway.public.file import File
from gateway.public.files import Files
from gateway.public.site_headers import CACHED, validator, with_changes
from gateway.public.visit import Visit
from gateway.site.content_types import HTML, content_type_of, is_page, is_page_part
from gateway.site.lookup import NOT_FOUND_PAGE
from gateway.site.redirects import MOVES, Rule
from gateway.site.rules import Rules
from gateway.web import NO_STORE, Headers, Reply, content_length, refusal, reply_with
from signer import Code

_ACCEPT_RANGES = (b"accept-ranges", b"bytes")
_KEPT_IN_304 = (b"etag", b"x-object-etag", b"vary", b"cache-control")
_NOT_FOUND_HTML = (
    b'<!doctype html><html lang="en"><meta charset="utf-8"><title>Not found</title>'
    b'<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
    b'content="light dark"><h1>Not found</h1><p>There is no page at this address.</p></html>\n'
)


class Answer:
    def __init__(self, files: Files, artifact: str, rules: Rules, visit: Visit, path: str) -> None:
        self._files = files
        self._artifact = artifact
        self._rules = rules
        self._visit = visit
        self._path = path
        self._changes = rules.header_changes(path)

    async def reply(self) -> Reply:
        found = await self._files.find(self._artifact, self._path)
        if rule := self._rules.redirect(self._path, file_exists=found is not None):
            return await self._follow(rule, file_exists=found is not None)
        if found is None:
            return await self._miss(404)
        candidate, file = found
        if candidate.needs_slash:
            return self._amended(add_slash(self._visit.scope))
        return await self._send(file, own_file=True)

    async def _follow(self, rule: Rule, *, file_exists: bool) -> Reply:
        if rule.status in MOVES:
            query = self._visit.scope["query_string"].decode("latin-1")
            location = rule.target.location(self._visit.root, query).encode("latin-1")
            return self._amended(_redirect(rule.status, location))
        found = await self._files.find(self._artifact, rule.target.file_path)
        if rule.status != 200:
            return await self._miss(rule.status, found[1] if found else None)
        # A page in place of a missing script would only turn a 404 into a syntax error.
        is_fallback = rule.pattern.captured and not file_exists
        misleads = is_fallback and is_page_part(content_type_of(self._path))
        if found is None or (misleads and is_page(found[1].info.attributes.content_type)):
            return await self._miss(404)
        return await self._send(found[1], own_file=False)

    async def _miss(self, status: int, page: File | None = None) -> Reply:
        page = page or await self._files.get(self._artifact + NOT_FOUND_PAGE)
        if page is None:
            return self._amended(not_found(self._visit.scope, status))
        page = await self._encoded(page)
        headers = [*page.headers, content_length(page.size)]
        return self._amended(Reply(status, headers, await self._files.content(page), page))

    async def _send(self, file: File, *, own_file: bool) -> Reply:
        """Conditions are weighed in the order of RFC 9110, section 13.2.2."""
        asked, span = self._visit.headers, None
        etag = validator(file.etag, self._changes)
        if b"range" in asked and asked.get(b"if-range", etag) == etag:
            span = negotiation.wanted_span(asked[b"range"], file.size)
        if span is None:
            file = await self._encoded(file)
            etag = validator(file.etag, self._changes)
        if not negotiation.matches_strongly(asked.get(b"if-match", b"*"), etag):
            return refusal(Code.PRECONDITION_FAILED)
        headers = self._changed(file.headers, own_file=own_file)
        headers += [(b"etag", etag), (b"x-object-etag", file.info.identity.encode())]
        if negotiation.matches_weakly(asked.get(b"if-none-match", b""), etag):
            return Reply(304, [header for header in headers if header[0] in _KEPT_IN_304])
        headers.append(_ACCEPT_RANGES)
        if span is None:
            headers.append(content_length(file.size))
            return Reply(200, headers, await self._files.content(file), file)
        if not span:
            return Reply(416, [_content_range(b"*", file), content_length(0), NO_STORE])
        headers += [_content_range(b"%d-%d" % (span[0], span[-1]), file), content_length(len(span))]
        return Reply(206, headers, await self._files.content(file, span), file)

    async def _encoded(self, file: File) -> File:
        accepted = self._visit.headers.get(b"accept-encoding")
        if accepted is None:
            return file
        return await self._files.encoded(file, negotiation.preferred_encoding(accepted))

    def _amended(self, reply: Reply) -> Reply:
        reply.headers = self._changed(reply.headers, own_file=False)
        return reply

    def _changed(self, headers: Headers, *, own_file: bool) -> Headers:
        if not self._changes:
            return [*headers]
        shared = self._visit.shares_origin
        return with_changes(headers, self._changes, shares_origin=shared, own_file=own_file)


def add_slash(scope: Scope) -> Reply:
    query = scope["query_string"]
    # Only an encoded backslash is safe: a browser reads `/\host` as `//host`.
    path = scope["raw_path"].replace(b"\\", b"%5C")
    return _redirect(308, path + (b"/?" + query if query else b"/"))


def not_found(scope: Scope, status: int = 404) -> Reply:
    if any(name == b"accept" and b"text/html" in value for name, value in scope["headers"]):
        reply = reply_with(status, HTML.encode(), _NOT_FOUND_HTML, CACHED)
    else:
        reply = refusal(Code.NOT_FOUND, CACHED)
        reply.status = status
    reply.headers.append((b"vary", b"Accept"))
    return reply


def reads_only() -> Reply:
    reply = refusal(Code.METHOD_NOT_ALLOWED)
    reply.headers.append((b"allow", b"GET, HEAD"))
    return reply


def _redirect(status: int, location: bytes) -> Reply:
    return Reply(status, [(b"location", location), content_length(0), CACHED])


def _content_range(span: bytes, file: File) -> tuple[bytes, bytes]:
    return b"content-range", b"bytes %s/%d" % (span, file.size)
