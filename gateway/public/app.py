"""A request reads its site's head once, and everything in the response comes from that artifact."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from functools import partial

from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from gateway.errors import BackendError
from gateway.public.bodies import Bodies
from gateway.public.cache import NotLoaded
from gateway.public.heads import Heads
from gateway.public.response import (
    LIFETIME_HEADER,
    Responder,
    Visit,
    add_slash,
    deciding_headers,
    not_found,
    reads_only,
)
from gateway.public.versions import VersionId, Versions
from gateway.site.hosts import Hosts
from gateway.site.keys import KEY8, SLUG, Address
from gateway.site.preview_links import PreviewLinks
from gateway.web import NO_STORE, Response, decode_path, refusal
from signer import Code

_UNDER_P = re.compile(f"/p(?:/({KEY8})/({SLUG})(/.*)?|/.*)?".encode())
_VISIT = "sitegate.visit"
_MAX_LOADS = 100

log = logging.getLogger(__name__)


class Public(BaseRoute):
    """As the first route, it takes all of `/p/`, and every path at a site's own origin."""

    def __init__(self, heads: Heads, versions: Versions, bodies: Bodies, hosts: Hosts) -> None:
        self._heads = heads
        self._versions = versions
        self._bodies = bodies
        self._hosts = hosts

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http":
            return Match.NONE, {}
        headers, path = deciding_headers(scope), scope["raw_path"]
        for host in headers.get(b"host", b"").decode("latin-1").split(","):
            if address := self._hosts.site_at(host):
                visit = Visit(address, "/", decode_path(path[1:]), scope, headers)
                return Match.FULL, {_VISIT: visit if path.startswith(b"/") else None}
        if not (target := _UNDER_P.fullmatch(path)):
            return Match.NONE, {}
        if not target[1]:
            return Match.FULL, {_VISIT: None}
        address = Address(target[1].decode(), target[2].decode())
        rest = decode_path(target[3][1:]) if target[3] else None
        return Match.FULL, {_VISIT: Visit(address, address.path, rest, scope, headers)}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = scope.pop(_VISIT)
        if scope["method"] not in ("GET", "HEAD"):
            reply = reads_only()
        elif visit is None:
            reply = not_found(scope)
        else:
            try:
                reply = await _answer(visit, self._decide)
            except BackendError as error:
                log.error("%s is not served: %s", visit.address.path, error)
                reply = refusal(Code.STORE_FAILED)
        await reply(scope, receive, send)

    def respond(self, version: VersionId, visit: Visit) -> Response:
        """What this version answers, whether or not it is live."""
        if visit.path is None:
            return add_slash(visit.scope)
        files = self._versions.get(version, visit.loaded)
        return Responder(self._bodies, files, visit, visit.path).reply()

    def _decide(self, visit: Visit) -> Response:
        head, age = self._heads.get(visit.address, visit.loaded)
        version, _, fault, _ = head.state
        if fault:
            return refusal(fault)
        reply = self.respond(version, visit) if version else not_found(visit.scope)
        reply.headers.insert(0, (b"age", b"%d" % age))
        if reply.status in (200, 304):
            reply.lease = head
        return reply


async def _answer(visit: Visit, decide: Callable[[Visit], Response]) -> Response:
    """Loads whatever `decide` lacks, until it has an answer."""
    for _ in range(_MAX_LOADS):
        try:
            reply = decide(visit)
        except NotLoaded as missing:
            values = await asyncio.gather(*(load() for load in missing.loads.values()))
            visit.loaded.update(zip(missing.loads, values, strict=True))
        else:
            visit.loaded.clear()
            if isinstance(reply.content, AsyncIterator) and visit.scope["method"] == "GET":
                # Until the head is sent, a failure can still be answered with a 502.
                reply.content = _resumed([await anext(reply.content, b"")], reply.content)
            return reply
    raise BackendError("the store is too slow to confirm the head")


async def _resumed(first: list[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first.pop()
    async for chunk in rest:
        yield chunk


_PRIVATE = dict(
    [NO_STORE, (b"x-robots-tag", b"noindex, nofollow"), (b"referrer-policy", b"no-referrer")]
)


class Previews:
    """No reply has a lease, so the fast path never repeats one past its link's expiry."""

    def __init__(self, public: Public, links: PreviewLinks) -> None:
        self._public = public
        self._links = links

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = await self._answer(scope)
        kept = (
            (name, value)
            for name, value in reply.headers
            if name not in _PRIVATE and not LIFETIME_HEADER.fullmatch(name)
        )
        reply.headers = [*kept, *_PRIVATE.items()]
        await reply(scope, receive, send)

    async def _answer(self, scope: Scope) -> Response:
        if scope["method"] not in ("GET", "HEAD"):
            return reads_only()
        if (link := self._links.open(scope["raw_path"].decode("latin-1"))) is None:
            return not_found(scope)
        address, name, root = link
        rest = scope["raw_path"][len(root) :]
        path = decode_path(rest[1:]) if rest else None
        visit = Visit(address, f"{root}/", path, scope, deciding_headers(scope))
        try:
            return await _answer(
                visit, partial(self._public.respond, VersionId(address, name, name))
            )
        except BackendError as error:
            log.error("a preview of %s is not served: %s", address.path, error)
            return refusal(Code.STORE_FAILED)
