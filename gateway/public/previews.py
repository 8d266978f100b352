"""`/preview/`: an artifact answers as it would if it were live, but privately."""

import logging

from starlette.types import Receive, Scope, Send

from gateway.public.answer import not_found, reads_only
from gateway.public.app import Public
from gateway.public.site_headers import LIFETIME_HEADER
from gateway.public.visit import Visit, deciding_headers
from gateway.site.address import artifact_prefix
from gateway.site.preview_links import PreviewLinks
from gateway.storage.errors import StoreError
from gateway.web import NO_STORE, Reply, decode_path, refusal
from signer import Code

_PRIVATE = dict(
    [NO_STORE, (b"x-robots-tag", b"noindex, nofollow"), (b"referrer-policy", b"no-referrer")]
)

log = logging.getLogger(__name__)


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

    async def _answer(self, scope: Scope) -> Reply:
        if scope["method"] not in ("GET", "HEAD"):
            return reads_only()
        if (link := self._links.open(scope["raw_path"].decode("latin-1"))) is None:
            return not_found(scope)
        address, digest, root = link
        rest = scope["raw_path"][len(root) :]
        path = decode_path(rest[1:]) if rest else None
        visit = Visit(address, f"{root}/", path, scope, deciding_headers(scope))
        try:
            return await self._public.answer(artifact_prefix(address.key8, digest), visit)
        except StoreError as error:
            log.error("a preview of %s is not served: %s", address.path, error)
            return refusal(Code.STORE_FAILED)
