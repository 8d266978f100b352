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
from gateway.errors import DamagedObject, Problem, PublishError
from gateway.publishing.access.actor import Shares, Tenant
from gateway.publishing.commit import check_admitted
from gateway.publishing.packs import Pack, Piece, receive_pack
from gateway.publishing.uploads import read_listing
from gateway.site.artifact import Extent
from gateway.site.index import PackName
from gateway.site.keys import Address
from gateway.versions.records import Records
from gateway.versions.site import SiteReader
from signer.signing import MAX_LIFETIME

_SMALL_PACK_BYTES = 64 * 1024


class UploadTickets:
    """Each lets its holder create one pack, with exactly the planned bytes, for an hour."""

    def __init__(
        self, records: Records, secrets: Sequence[str], clock: Callable[[], float] = time.time
    ) -> None:
        self._records = records
        self._clock = clock
        self._uploads = Shares("uploads", trusted=64, untrusted=32)
        self._serializer = URLSafeSerializer(
            secrets[::-1],  # It signs with the last.
            salt="sitegate.pack-ticket",
            signer_kwargs={"digest_method": hashlib.sha256},
        )

    def issue(self, address: Address, pack: Pack, listing: Extent | None, tenant: Tenant) -> str:
        """Returns a ticket. It has room for one piece, or for the place of a list of them."""
        expires, pieces = int(self._clock()) + MAX_LIFETIME, [] if listing else pack.pieces
        return self._serializer.dumps([expires, address, tenant, pack.name, pieces, listing])

    async def redeem(self, ticket: str, size: int | None, body: AsyncIterable[bytes]) -> None:
        """Stores the pack that a ticket is for. `size` is the length of the body's frame."""
        try:
            expires, address, tenant, name, pieces, listing = self._serializer.loads(ticket)
        except BadData:
            raise PublishError(Problem.FORBIDDEN, "The grant is not valid") from None
        if expires <= self._clock():
            raise PublishError(Problem.GRANT_EXPIRED, "The grant has expired: ask for another")
        what, planned = "The pack" if listing else repr(pieces[0][0]), PackName.parse(name).size
        if size != planned:
            message = f"{what} must have the size that its manifest gives, and a Content-Length"
            raise PublishError(Problem.UPLOAD_MISMATCH, message)

        site = SiteReader(self._records, Address(*address))
        # A slow sender would keep a connection to storage, so it is either waited for or counted.
        if is_small := size <= _SMALL_PACK_BYTES and not listing:
            body = in_chunks(b"".join([chunk async for chunk in body]))
        with nullcontext() if is_small else self._uploads.hold(Tenant(*tenant)):
            pack = Pack(name, [Piece(*piece) for piece in pieces])
            try:
                pack = await read_listing(site.packs, Extent(*listing)) if listing else pack
            except DamagedObject:
                check_admitted(await site.ledger(), PackName.parse(name).epoch, ())
                raise
            if not await receive_pack(site.packs, pack, body):
                raise PublishError(Problem.ALREADY_UPLOADED, f"{what} is stored already")
