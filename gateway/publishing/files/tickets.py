"""Receiving the packs of a plan from a publisher who has only a token.

A ticket, which the API calls a grant, is not a URL of the proxy. It is redeemed at the API, which
checks every file as it passes the pack on.
"""

import hashlib
import time
from collections.abc import AsyncIterable, Callable, Sequence
from contextlib import nullcontext

from itsdangerous import BadData, URLSafeSerializer

from gateway.concurrency import in_chunks
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import Holder, Shares
from gateway.publishing.files.packs import Pack, Packs, Piece
from gateway.publishing.files.plans import read_listing
from gateway.site.artifact import Extent
from gateway.site.index import PackName
from gateway.site.keys import Address
from signer import StorageClient
from signer.signing import MAX_LIFETIME

_SMALL_PACK_BYTES = 64 * 1024


class UploadTickets:
    """Each lets its holder create one pack, with exactly the planned bytes, for an hour."""

    def __init__(
        self, storage: StorageClient, secrets: Sequence[str], clock: Callable[[], float] = time.time
    ) -> None:
        self._storage = storage
        self._clock = clock
        self._uploads = Shares("uploads", trusted=64, untrusted=32)
        self._serializer = URLSafeSerializer(
            secrets[::-1],  # It signs with the last.
            salt="sitegate.pack-ticket",
            signer_kwargs={"digest_method": hashlib.sha256},
        )

    def issue(self, address: Address, pack: Pack, listing: Extent | None, holder: Holder) -> str:
        """Several pieces would not fit in a URL, so the ticket says where they are listed."""
        expires, pieces = int(self._clock()) + MAX_LIFETIME, [] if listing else pack.pieces
        return self._serializer.dumps([expires, address, holder, pack.name, pieces, listing])

    async def redeem(self, ticket: str, size: int | None, body: AsyncIterable[bytes]) -> None:
        """`size` is the length that the body is framed with."""
        try:
            expires, address, holder, name, pieces, listing = self._serializer.loads(ticket)
        except BadData:
            raise PublishError(Problem.FORBIDDEN, "The grant is not valid") from None
        if expires <= self._clock():
            raise PublishError(Problem.GRANT_EXPIRED, "The grant has expired: ask for another")
        what, planned = "The pack" if listing else repr(pieces[0][0]), PackName.parse(name).size
        if size != planned:
            message = f"{what} must have the size that its manifest gives, and a Content-Length"
            raise PublishError(Problem.UPLOAD_MISMATCH, message)

        packs = Packs(self._storage, Address(*address))
        # A slow sender would keep a connection to storage, so it is either waited for or counted.
        if is_small := size <= _SMALL_PACK_BYTES and not listing:
            body = in_chunks(b"".join([chunk async for chunk in body]))
        with nullcontext() if is_small else self._uploads.hold(Holder(*holder)):
            pack = Pack(name, [Piece(*piece) for piece in pieces])
            if listing:
                [pack] = await read_listing(packs, Extent(*listing))
            _, is_new = await packs.store(pack, body)
        if not is_new:
            raise PublishError(Problem.ALREADY_UPLOADED, f"{what} is stored already")
