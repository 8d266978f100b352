"""A request reads its site's head once, and everything in the response comes from that artifact."""

import logging
import re

from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from gateway.public.answer import Answer, add_slash, not_found, reads_only
from gateway.public.files import Files
from gateway.public.heads import Heads
from gateway.public.rule_cache import RuleCache
from gateway.public.visit import Visit, deciding_headers
from gateway.site.address import KEY8, SLUG, Address
from gateway.site.hosts import Hosts
from gateway.storage.errors import StoreError
from gateway.web import Reply, decode_path, refusal
from signer import Code

_UNDER_P = re.compile(f"/p(?:/({KEY8})/({SLUG})(/.*)?|/.*)?".encode())
_VISIT = "sitegate.visit"

log = logging.getLogger(__name__)


class Public(BaseRoute):
    """As the first route, it takes all of `/p/`, and every path at a site's own origin."""

    def __init__(self, heads: Heads, rules: RuleCache, files: Files, hosts: Hosts) -> None:
        self._heads = heads
        self._rules = rules
        self._files = files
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
                reply = await self._visit(visit)
            except StoreError as error:
                log.error("%s is not served: %s", visit.address.path, error)
                reply = refusal(Code.STORE_FAILED)
        await reply(scope, receive, send)

    async def answer(self, artifact: str, visit: Visit) -> Reply:
        """What the artifact with this key prefix answers, whether or not it is live."""
        if visit.path is None:
            return add_slash(visit.scope)
        rules = await self._rules.get(artifact)
        return await Answer(self._files, artifact, rules, visit, visit.path).reply()

    async def _visit(self, visit: Visit) -> Reply:
        for _ in range(2):  # the reading can run out while a file is fetched
            reading = await self._heads.read(visit.address)
            if reading.fault:
                return refusal(reading.fault)
            artifact = reading.artifact
            reply = await self.answer(artifact, visit) if artifact else not_found(visit.scope)
            if age := reading.age(self._heads.clock()):
                reply.headers.insert(0, (b"age", b"%d" % age))
                if reply.status in (200, 304):
                    reply.lease = reading
                return reply
        raise StoreError("the store is too slow to confirm the head")
