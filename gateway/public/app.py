"""Every address at which a visitor can see a site: `/p/`, its own origins and its previews.

`route` says which site a request is for, and `decide` answers it. Neither waits, so the server's
fast path calls them just as the ASGI route does. A request reads its site's head once, and
everything in the response comes from that version.
"""

import logging
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import lru_cache, partial

from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from gateway.errors import BackendError, DamagedObject
from gateway.public import dead_ends
from gateway.public.bodies import Bodies
from gateway.public.cache import Loaded, NotLoaded, once_loaded
from gateway.public.dead_ends import not_found, notice
from gateway.public.headers import never_stored, private, sandboxed, unlisted
from gateway.public.heads import CachedHead, Heads
from gateway.public.origins import Origins
from gateway.public.passwords import Passwords
from gateway.public.previews import Previews
from gateway.public.reloading import with_reloading
from gateway.public.request import Visit, deciding_headers, path_in_site, split_preview_key
from gateway.public.response import Responder, location_of, reads_only, redirect
from gateway.public.versions import VersionId, Versions
from gateway.site.keys import KEY8, SLUG, Address
from gateway.web import Response, room_of, sender_of
from signer import Code

SITE_PATH = re.compile(f"/p/{KEY8}/{SLUG}(?=/|\\Z)".encode())
# RFC 9110 defines this in section 7.2. A comma is left out, because it joins repeated headers.
_HOST = re.compile(rb"(?:\[[:.0-9A-Za-z%]+\]|[-.\w~%!$&'()*+;=]*)(?::[0-9]*)?")
_METHODS = ("GET", "HEAD", "OPTIONS")
_ROUTED = "sitegate.routed"
_LOADED = "sitegate.loaded"

log = logging.getLogger(__name__)


class Public(BaseRoute):
    """Serves visitors. As the first route, it takes every path at a site's own origin."""

    def __init__(
        self,
        heads: Heads,
        versions: Versions,
        bodies: Bodies,
        origins: Origins,
        previews: Previews,
        passwords: Passwords,
        watched_slug: str | None = None,
    ) -> None:
        self._heads = heads
        self._versions = versions
        self._bodies = bodies
        self._origins = origins
        self._previews = previews
        self._passwords = passwords
        self._watched_slug = watched_slug

    def route(
        self, method: str, path: bytes, query: bytes, headers: dict[bytes, bytes], loaded: Loaded
    ) -> Visit | Response | None:
        """Returns the visit, or the answer if it names no site, or None if it is another route's.

        It raises `NotLoaded` if the store has to say whose the host is.
        """
        if (host := _checked_host(headers.get(b"host", b""))) is None:
            return _bad_host()
        address = preview = None
        if origin := self._origins.at(host, path, loaded):
            address, preview, root, rest = origin.address, origin.preview, "/", path
            if address is None:
                return _no_preview(headers, dead_ends.NO_PREVIEW)
        elif site := SITE_PATH.match(path):
            address, root = _site_under_p(site[0], self._origins.mount)
            rest = path[site.end() :]
        elif path.startswith(b"/preview/"):
            if link := self._previews.links.open_path(path.decode("latin-1")):
                address, preview, root = link
                root, rest = f"{self._origins.mount}{root}/", path[len(root) :]
        elif not (path == b"/p" or path.startswith(b"/p/")):
            return None
        if address is None or method not in _METHODS or rest[:1] not in (b"/", b""):
            is_preview = path.startswith(b"/preview/")
            shown = dead_ends.NO_PREVIEW if is_preview else dead_ends.NO_SITE
            reply = not_found(headers, shown) if method in ("GET", "HEAD") else reads_only()
            if is_preview:
                reply.headers = unlisted(reply.headers)
            return reply
        inner = path_in_site(rest[1:]) if rest else None
        public_url = self._origins.public_url
        visit = Visit(method, address, root, inner, query, headers, loaded, preview, public_url)
        if preview:
            visit.query, visit.preview_key = split_preview_key(query)
        return visit

    def decide(self, visit: Visit) -> Response:
        """Returns the answer. It raises `NotLoaded` if that needs what is not in memory."""
        head, age = self._heads.get(visit.address, visit.loaded)
        admitted, ledger, is_repeatable = self._admit(visit, head), head.state.ledger, False
        if isinstance(admitted, Response):
            reply = admitted
        elif visit.path is None:
            reply = redirect(308, location_of(visit, ""))
            reply.hit = visit.hit(reply.status)
        elif visit.address.slug == self._watched_slug and not visit.preview:
            respond = partial(Responder, self._versions, self._bodies, admitted, ledger)
            reply = with_reloading(visit, admitted.digest, lambda plain: respond(plain).reply())
        else:
            responder = Responder(self._versions, self._bodies, admitted, ledger, visit)
            reply, is_repeatable = responder.reply(), responder.is_repeatable
        if visit.preview:  # It has no lease, so that it is never repeated after the preview's end.
            reply.headers = unlisted(reply.headers)
            if visit.root != "/":
                reply.headers = sandboxed(reply.headers)
        else:
            reply.headers.insert(0, (b"age", b"%d" % age))
            if is_repeatable:
                reply.lease = head
        if ledger.password or self._needs_key(visit):
            reply.headers = private(reply.headers, visit.set_cookies)
        if ledger.password and reply.lease:
            reply.may_replay_to = self._passwords.replay_guard(ledger.password, visit)
        return reply

    def _admit(self, visit: Visit, head: CachedHead) -> VersionId | Response:
        """Returns the version that the visitor may see, or the answer in its place.

        Every visit passes here before anything of a version is looked at, whatever its address.
        """
        site = head.state
        if site.fault:
            return _failure(visit, site.fault, is_counted=True)
        if self._needs_key(visit) and (refused := self._previews.refusal(visit)):
            return refused
        if password := site.ledger.password:
            if visit.root != "/":
                return self._away_from_the_shared_origin(visit)
            if refused := self._passwords.refusal(password, visit):
                return refused
        if visit.preview:
            if version := self._previews.version(visit.preview, head, visit.loaded):
                return version
            has_ended = self._previews.was_issued(visit.preview, visit.address)
            return _no_preview(
                visit.headers, dead_ends.ENDED if has_ended else dead_ends.NO_PREVIEW
            )
        if site.version is None:
            is_watched = visit.address.slug == self._watched_slug
            return with_reloading(visit, "", _no_site) if is_watched else _no_site(visit)
        return site.version

    def _needs_key(self, visit: Visit) -> bool:
        """Returns whether a key is due. Under `/preview/`, `route` has checked it with the path."""
        return visit.preview is not None and visit.root == "/" and self._previews.links.needs_keys

    def _away_from_the_shared_origin(self, visit: Visit) -> Response:
        """Redirects, since any site's script there could use the password that a browser keeps."""
        if (url := self._origins.own_url(visit)) is None:
            text = "This site is private, and is served only at an origin of its own."
            return notice(visit.headers, 403, "forbidden", text, dead_ends.NO_ORIGIN)
        root, _, key = url.partition("?")
        query = b"&".join(filter(None, [visit.query, key.encode()]))
        reply = redirect(307, location_of(replace(visit, root=root, query=query), visit.path or ""))
        reply.headers = never_stored(reply.headers)
        return reply

    async def may_certify(self, host: str) -> bool:
        """Returns whether the name serves something, and may appear in public certificate logs.

        A preview's may only if it needs a key. A password is not enough, as it can be removed.
        """
        loaded: Loaded = {}
        return await once_loaded(partial(self._may_certify, host, loaded), loaded)

    def _may_certify(self, host: str, loaded: Loaded) -> bool:
        origin = self._origins.at(host, b"/", loaded)
        if origin is None or origin.address is None:
            return False
        if origin.preview and not self._previews.links.needs_keys:
            return False
        if origin.is_custom:
            return True
        head, _ = self._heads.get(origin.address, loaded)
        if head.state.fault:
            raise BackendError(head.state.fault.text)
        if origin.preview:
            return self._previews.version(origin.preview, head, loaded) is not None
        return head.state.version is not None

    async def answer(
        self, visit: Visit, missing: NotLoaded | None = None, *, starts_stream: bool = False
    ) -> Response:
        """Loads whatever `decide` lacks, starting with `missing`, until it has an answer.

        With `starts_stream` it reads a stream's first chunk, whose failure can still get a 502.
        """
        try:
            try:
                return await self._loaded_answer(visit, missing, starts_stream)
            except DamagedObject:  # Another gateway may have replaced the version, and purged it.
                await self._heads.notice_change(visit.address)
                visit.loaded.clear()
                return await self._loaded_answer(visit, None, starts_stream)
        except BackendError as error:
            log.error("%s is not served: %s", visit.address.path, error)
            # Made-up addresses must not fill the tally while the store is down.
            is_known = self._heads.was_live(visit.address)
            return _failure(visit, Code.STORE_FAILED, is_counted=is_known)
        finally:
            visit.loaded.clear()

    async def _loaded_answer(
        self, visit: Visit, missing: NotLoaded | None, starts_stream: bool
    ) -> Response:
        reply = await once_loaded(partial(self.decide, visit), visit.loaded, missing)
        if starts_stream and isinstance(reply.content, AsyncIterator):
            visit.loaded.clear()  # The stream may have to wait for room.
            reply.content = _resumed([await anext(reply.content, b"")], reply.content)
        return reply

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http":
            return Match.NONE, {}
        headers = deciding_headers(scope["headers"])
        if b"host" not in headers and scope["http_version"] == "1.1":
            return Match.FULL, {_ROUTED: _bad_host()}
        request = scope["method"], scope["raw_path"], scope["query_string"], headers
        try:
            routed = self.route(*request, scope.get(_LOADED, {}))
        except NotLoaded as missing:
            return Match.FULL, {_ROUTED: missing.with_traceback(None)}
        return (Match.FULL, {_ROUTED: routed}) if routed else (Match.NONE, {})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = visit = scope.pop(_ROUTED)
        if isinstance(reply, NotLoaded):
            try:
                await reply.load_into(scope.setdefault(_LOADED, {}))
                reply = scope["router"]  # The request may turn out to be another route's.
            except BackendError:
                asked = deciding_headers(scope["headers"])
                reply = dead_ends.refused(asked, Code.STORE_FAILED, dead_ends.UNAVAILABLE)
        elif isinstance(visit, Visit):
            visit.room, visit.sender = room_of(scope), sender_of(scope)
            reply = await self.answer(visit, starts_stream=visit.method == "GET")
        await reply(scope, receive, send)


@lru_cache(maxsize=128)
def _checked_host(header: bytes) -> str | None:
    return header.decode() if _HOST.fullmatch(header) else None


@lru_cache(maxsize=16_384)
def _site_under_p(path: bytes, mount: str) -> tuple[Address, str]:
    address = Address(*path.decode().split("/")[2:])
    return address, mount + address.path


def _bad_host() -> Response:
    """Returns the 400 that RFC 9112 asks for in section 3.2."""
    return Response(400, [(b"content-length", b"0"), (b"connection", b"close")])


def _no_site(visit: Visit) -> Response:
    return (
        reads_only() if visit.method == "OPTIONS" else not_found(visit.headers, dead_ends.NO_SITE)
    )


def _no_preview(asked: dict[bytes, bytes], shown: bytes) -> Response:
    reply = notice(asked, 404, Code.NOT_FOUND.text, "This preview has ended.", shown)
    reply.headers = unlisted(reply.headers)
    return reply


def _failure(visit: Visit, code: Code, *, is_counted: bool) -> Response:
    reply = dead_ends.refused(visit.headers, code, dead_ends.UNAVAILABLE)
    reply.hit = visit.hit(reply.status) if is_counted else None
    if visit.preview:
        reply.headers = unlisted(reply.headers)
    return reply


async def _resumed(first: list[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields all chunks. The first comes in a list, so that nothing refers to it once sent."""
    yield first.pop()
    async for chunk in rest:
        first.append(chunk)
        del chunk
        yield first.pop()
