"""Receiving the files of a manifest from a publisher who has only a token.

A grant is not a URL of the proxy, because the proxy stores whatever Content-Type it is sent, and
for good. It is redeemed at the API, which passes the bytes on under the server's own type.
"""

import hashlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.access.actor import Holder, Shares
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Versions, if_of_kind
from gateway.publishing.files.manifests import Manifests
from gateway.publishing.files.objects import lacking
from gateway.publishing.files.vaults import vault_key, vault_prefix
from gateway.publishing.namespace import Namespace
from gateway.site.artifact import ArtifactFile
from gateway.site.content_types import OCTETS
from gateway.site.keys import artifact_prefix
from signer import Code, Refusal, StorageClient
from signer.signing import MAX_LIFETIME

_SMALL_FILE_BYTES = 64 * 1024


class Wanted(NamedTuple):
    """An object that the server lacks."""

    path: str
    key: str
    size: int
    sha256: str
    content_type: str


async def wanted_for_artifact(site: Site, digest: str, page: int) -> list[Wanted]:
    """Copies what it can from the live revision's source first."""
    storage, key8 = site.namespace.storage, site.namespace.key8
    listed = await Manifests(site.namespace, "prebuilt").page(digest, page)
    live = if_of_kind(await Versions(site).of((await site.state()).head), "prebuilt")
    previous = live.record.source if live else None
    with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, "Unchanged files cannot be copied"):
        files = await lacking(storage, key8, digest, listed, previous)
    prefix = artifact_prefix(key8, digest)
    return [_wanted(file, prefix + file.path, file.content_type) for file in files]


async def wanted_for_vault(namespace: Namespace, digest: str, page: int) -> list[Wanted]:
    listed = await Manifests(namespace, "vault").page(digest, page)
    files = {vault_key(namespace, file): file for file in listed}
    stored = set(await namespace.records.keys(vault_prefix(namespace)))
    return [_wanted(file, key, OCTETS) for key, file in files.items() if key not in stored]


class UploadTickets:
    """Each lets its holder create one object, with one size and digest, for an hour."""

    def __init__(
        self, storage: StorageClient, secrets: Sequence[str], clock: Callable[[], float] = time.time
    ) -> None:
        self._storage = storage
        self._clock = clock
        self._uploads = Shares("uploads", trusted=64, untrusted=32)
        self._serializer = URLSafeSerializer(
            secrets[::-1],  # it signs with the last
            salt="sitegate.upload-grant",
            signer_kwargs={"digest_method": hashlib.sha256},
        )

    def issue(self, wanted: Wanted, holder: Holder) -> str:
        return self._serializer.dumps([int(self._clock()) + MAX_LIFETIME, *wanted, *holder])

    async def redeem(self, grant: str, size: int | None, body: AsyncIterable[bytes]) -> None:
        """`size` is the length that the body is framed with."""
        wanted, holder = self._verify(grant)
        if size != wanted.size:
            raise _mismatch(wanted, ", and a Content-Length")
        # A slow sender would keep a connection to storage, so it is waited for or counted.
        if size <= _SMALL_FILE_BYTES:
            await self._store(wanted, _in_one_piece(b"".join([chunk async for chunk in body])))
        else:
            with self._uploads.hold(holder):
                await self._store(wanted, body)

    async def _store(self, wanted: Wanted, body: AsyncIterable[bytes]) -> None:
        with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, f"{wanted.path!r} was not stored"):
            try:
                await self._storage.create_from_stream(
                    wanted.key,
                    body,
                    size=wanted.size,
                    sha256=wanted.sha256,
                    content_type=wanted.content_type,
                )
            except Refusal as refusal:
                if refusal.code is Code.DIGEST_MISMATCH:
                    raise _mismatch(wanted) from None
                if refusal.code is Code.PRECONDITION_FAILED:
                    message = f"{wanted.path!r} is stored already"
                    raise PublishError(Problem.ALREADY_UPLOADED, message) from None
                if refusal.code is Code.BUSY:
                    raise PublishError(Problem.BUSY, "Too many uploads are under way") from None
                raise

    def _verify(self, grant: str) -> tuple[Wanted, Holder]:
        try:
            expires, *fields = self._serializer.loads(grant)
        except BadData:
            raise PublishError(Problem.FORBIDDEN, "The grant is not valid") from None
        if expires <= self._clock():
            raise PublishError(Problem.GRANT_EXPIRED, "The grant has expired: ask for another")
        split = len(Wanted._fields)
        return Wanted(*fields[:split]), Holder(*fields[split:])


def _mismatch(wanted: Wanted, more: str = "") -> PublishError:
    message = f"{wanted.path!r} must have the size and SHA-256 that its manifest gives{more}"
    return PublishError(Problem.UPLOAD_MISMATCH, message)


async def _in_one_piece(body: bytes) -> AsyncIterator[bytes]:
    yield body


def _wanted(file: ArtifactFile, key: str, content_type: str) -> Wanted:
    return Wanted(file.path, key, file.size, file.sha256, content_type)
