"""Every address at which a visitor can see a site: `/p/`, its own origin and preview links.

`route` says which site a request is for, and `decide` answers it. Neither waits, so the server's
fast path calls them just as the ASGI route does. A request reads its site's head once, and
everything in the response comes from that version.
"""

import logging
import re
from collections.abc import AsyncIterator
from functools import lru_cache

from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from gateway.errors import BackendError
from gateway.public.bodies import Bodies
from gateway.public.cache import NotLoaded
from gateway.public.headers import private
from gateway.public.heads import Heads, SiteState
from gateway.public.request import Visit, deciding_headers
from gateway.public.response import Responder, location_of, not_found, reads_only, redirect
from gateway.public.versions import VersionId, Versions
from gateway.site.hosts import Hosts
from gateway.site.keys import KEY8, SLUG, Address
from gateway.site.lookup import collapsed
from gateway.site.preview_links import PreviewLinks
from gateway.web import Response, decode_path, refusal, room_of
from signer import Code

_SITE_PATH = re.compile(f"/p/{KEY8}/{SLUG}(?=/|\\Z)".encode())
# RFC 9110 defines this in section 7.2. A comma is left out, because it joins repeated headers.
_HOST = re.compile(rb"(?:\[[:.0-9A-Za-z%]+\]|[-.\w~%!$&'()*+;=]*)(?::[0-9]*)?")
_METHODS = ("GET", "HEAD", "OPTIONS")
_ROUTED = "sitegate.routed"
_MAX_LOADS = 100

log = logging.getLogger(__name__)


class Public(BaseRoute):
    """As the first route, it takes every path at a site's own origin."""

    def __init__(
        self,
        heads: Heads,
        versions: Versions,
        bodies: Bodies,
        hosts: Hosts,
        links: PreviewLinks,
        mount: str = "",
    ) -> None:
        """`mount` is the path that a reverse proxy strips before it passes a request on."""
        self._heads = heads
        self._versions = versions
        self._bodies = bodies
        self._hosts = hosts
        self._links = links
        self._mount = mount

    def route(
        self, method: str, path: bytes, query: bytes, headers: dict[bytes, bytes]
    ) -> Visit | Response | None:
        """The visit, or the answer if it names no site. None if the request is another route's."""
        if (host := _checked_host(headers.get(b"host", b""))) is None:
            return _bad_host()
        preview = None
        if address := self._hosts.site_at(host):
            root, rest = "/", path
        elif site := _SITE_PATH.match(path):
            address, root = _site_under_p(site[0], self._mount)
            rest = path[site.end() :]
        elif path.startswith(b"/preview/"):
            if link := self._links.open(path.decode("latin-1")):
                address, preview, root = link
                root, rest = f"{self._mount}{root}/", path[len(root) :]
        elif not (path == b"/p" or path.startswith(b"/p/")):
            return None
        if address is None or method not in _METHODS or rest[:1] not in (b"/", b""):
            reply = not_found(headers) if method in ("GET", "HEAD") else reads_only()
            if path.startswith(b"/preview/"):
                reply.headers = private(reply.headers)
            return reply
        inner = collapsed(decode_path(rest[1:])) if rest else None
        return Visit(method, address, root, inner, query, headers, {}, preview)

    def decide(self, visit: Visit) -> Response:
        """It raises `NotLoaded` if the answer needs something that is not in memory."""
        head, age = self._heads.get(visit.address, visit.loaded)
        admitted, is_repeatable = self._admit(visit, head.state), False
        if isinstance(admitted, Response):
            reply = admitted
        elif visit.path is None:
            reply = redirect(308, location_of(visit, ""))
        else:
            responder = Responder(self._versions, self._bodies, admitted, head.state.ledger, visit)
            reply, is_repeatable = responder.reply(), responder.is_repeatable
        if visit.preview:  # It has no lease, so that it is never repeated past its link's expiry.
            reply.headers = private(reply.headers)
        else:
            reply.headers.insert(0, (b"age", b"%d" % age))
            if is_repeatable:
                reply.lease = head
        return reply

    def _admit(self, visit: Visit, site: SiteState) -> VersionId | Response:
        """The version that the visitor may see, or the answer in its place.

        Every visit passes here before anything of a version is looked at, whatever its address.
        """
        if site.fault:
            return refusal(site.fault)
        if visit.preview:
            return VersionId(visit.address, visit.preview, visit.preview)
        if site.version is None:
            return reads_only() if visit.method == "OPTIONS" else not_found(visit.headers)
        return site.version

    async def answer(self, visit: Visit, missing: NotLoaded | None = None) -> Response:
        """Loads whatever `decide` lacks, starting with `missing`, until it has an answer."""
        try:
            for _ in range(_MAX_LOADS):
                if missing:
                    await missing.load_into(visit.loaded)
                try:
                    return self.decide(visit)
                except NotLoaded as error:
                    missing = error.with_traceback(None)
            raise BackendError("the store is too slow to confirm the head")
        except BackendError as error:
            return _failure(visit, error)
        finally:
            visit.loaded.clear()

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http":
            return Match.NONE, {}
        headers = deciding_headers(scope["headers"])
        if b"host" not in headers and scope["http_version"] == "1.1":
            return Match.FULL, {_ROUTED: _bad_host()}
        routed = self.route(scope["method"], scope["raw_path"], scope["query_string"], headers)
        return (Match.FULL, {_ROUTED: routed}) if routed else (Match.NONE, {})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = visit = scope.pop(_ROUTED)
        if isinstance(visit, Visit):
            visit.room = room_of(scope)
            reply = await self.answer(visit)
            if isinstance(reply.content, AsyncIterator) and visit.method == "GET":
                try:  # Until the response has begun, a failure can still be answered with a 502.
                    reply.content = _resumed([await anext(reply.content, b"")], reply.content)
                except BackendError as error:
                    reply = _failure(visit, error)
        await reply(scope, receive, send)


@lru_cache(maxsize=128)
def _checked_host(header: bytes) -> str | None:
    return header.decode() if _HOST.fullmatch(header) else None


@lru_cache(maxsize=16_384)
def _site_under_p(path: bytes, mount: str) -> tuple[Address, str]:
    address = Address(*path.decode().split("/")[2:])
    return address, mount + address.path


def _bad_host() -> Response:
    """RFC 9112 asks for this in section 3.2."""
    return Response(400, [(b"content-length", b"0"), (b"connection", b"close")])


def _failure(visit: Visit, error: BackendError) -> Response:
    log.error("%s is not served: %s", visit.address.path, error)
    reply = refusal(Code.STORE_FAILED)
    if visit.preview:
        reply.headers = private(reply.headers)
    return reply


async def _resumed(first: list[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The first chunk comes in a list, so that nothing refers to it once it is sent."""
    yield first.pop()
    async for chunk in rest:
        first.append(chunk)
        del chunk
        yield first.pop()
