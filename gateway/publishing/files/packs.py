"""Cutting files into packs, and storing a pack while every file in it is checked.

After its files, a pack has a table of contents: what only the bytes could tell about each file.
One small read of it therefore both confirms the pack and completes the index.
"""

import hashlib
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gateway.concurrency import in_chunks, in_thread, with_retries
from gateway.errors import DamagedObject, Problem, PublishError, storage_failure_is
from gateway.pack_reader import PackReader
from gateway.site.artifact import PACK_BYTES, ArtifactFile, Extent
from gateway.site.content_types import OCTETS, SNIFF_BYTES, sniffed_type
from gateway.site.index import BLOCK_BYTES, PackName, Run
from gateway.site.keys import PACK, Address
from signer import Code, Refusal, StorageClient
from signer.grants import MAX_OBJECT_BYTES

_MAX_PACK_FILES = 4000  # This bounds a pack's list of files, and its table of contents.
_MAX_CONTENTS_BYTES = 2**20
_ROW_BYTES = 200  # This is room for one piece or one block in that table.
_BATCH_BYTES = 512 * 1024


class Piece(NamedTuple):
    """A file, or one pack's share of a large one. Bytes that are no file have an empty path."""

    path: str
    start: int
    length: int
    sha256: str


class Pack(NamedTuple):
    name: str
    pieces: Sequence[Piece]

    @classmethod
    def of(cls, pieces: Sequence[Piece], epoch: int, salt: str) -> "Pack":
        """The same pieces get the same name, which is what lets an upload resume."""
        fingerprint = hashlib.sha256(json.dumps([salt, pieces]).encode()).hexdigest()[:32]
        size = sum(piece.length for piece in pieces)
        return cls(str(PackName(epoch, size, fingerprint)), pieces)

    @property
    def size(self) -> int:
        return PackName.parse(self.name).size

    def extents(self) -> Iterator[Extent]:
        offset = 0
        for piece in self.pieces:
            yield Extent(self.name, offset, piece.length, piece.sha256)
            offset += piece.length


class Findings(NamedTuple):
    """One row of a table of contents."""

    offset: int
    content_type: str  # It is empty unless the piece starts a file.
    blocks: Sequence[str]  # These are the hashes of its blocks, if it has more than one.

    def split(self, extent: Extent) -> Iterator[Extent]:
        for number, sha256 in enumerate(self.blocks or [extent.sha256]):
            start = number * BLOCK_BYTES
            length = min(BLOCK_BYTES, extent.length - start)
            yield Extent(extent.pack, extent.offset + start, length, sha256)


def pieces_of(file: ArtifactFile) -> list[Piece]:
    if file.parts:
        starts = range(0, file.size, PACK_BYTES)
        return [
            Piece(file.path, start, min(PACK_BYTES, file.size - start), sha256)
            for start, sha256 in zip(starts, file.parts, strict=True)
        ]
    if file.size > MAX_OBJECT_BYTES:
        message = f"{file.path!r} is over {MAX_OBJECT_BYTES // 2**20} MiB, so it must come in parts"
        raise PublishError(Problem.SITE_TOO_LARGE, message)
    return [Piece(file.path, 0, file.size, file.sha256)] if file.size else []


def grouped(pieces: Iterable[Piece], max_files: int = _MAX_PACK_FILES) -> Iterator[list[Piece]]:
    """The pieces of each pack."""
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        if group and (size + piece.length > PACK_BYTES or len(group) == max_files):
            yield group
            group, size = [], 0
        group.append(piece)
        size += piece.length
    if group:
        yield group


def mismatch(path: str) -> PublishError:
    message = f"{path!r} must have the size and SHA-256 that its manifest gives"
    return PublishError(Problem.UPLOAD_MISMATCH, message)


class Packs(PackReader):
    """One site's packs."""

    def __init__(self, storage: StorageClient, address: Address) -> None:
        super().__init__(address, self._get_range)
        self._storage = storage
        self._key = partial(PACK, *address)

    async def run(self, run: Run) -> list[bytes]:
        try:
            return await super().run(run)
        except DamagedObject as error:
            message = f"{error}. `sitegate publish --fresh` stores the site anew"
            raise PublishError(Problem.STORAGE_INVALID, message) from error

    async def is_stored(self, name: str) -> bool:
        """The last byte of its files is asked for, so that a shortened pack does not pass."""
        size = PackName.parse(name).size
        return bool(await self._get_range(self._key(name), size - 1, size))

    async def contents(self, name: str) -> list[Findings] | None:
        """The table of contents, or None if the pack is not stored."""
        size = PackName.parse(name).size
        table = await self._get_range(self._key(name), size, size + _MAX_CONTENTS_BYTES)
        if table is None:
            return None
        checksum, _, rows = table.partition(b"\n")
        if checksum != hashlib.sha256(rows).hexdigest().encode():
            raise PublishError(Problem.STORAGE_INVALID, f"{self._key(name)} is damaged")
        return [Findings(*row) for row in json.loads(rows)]

    async def store(
        self,
        pack: Pack,
        body: AsyncIterable[bytes],
        wrong_file: Callable[[str], PublishError] = mismatch,
    ) -> tuple[list[Findings], bool]:
        """Returns the table of contents, and whether the pack is new. A wrong one is not stored."""
        checker = _Checker(pack.pieces, wrong_file)
        room = pack.size + _ROW_BYTES * (1 + len(pack.pieces) + pack.size // BLOCK_BYTES)
        with storage_failure_is(Problem.ARTIFACT_UPLOAD_FAILED, "The files could not be stored"):
            try:
                await self._storage.create_from_stream(
                    self._key(pack.name),
                    checker.checked(body),
                    size=room,
                    sha256="",
                    content_type=OCTETS,
                )
            except Refusal as refusal:
                if refusal.code is Code.BUSY:
                    raise PublishError(Problem.BUSY, "Too many uploads are under way") from None
                if refusal.code is not Code.PRECONDITION_FAILED:
                    raise
                return checker.findings, False
        return checker.findings, True

    async def store_bytes(
        self, pack: Pack, body: bytes, wrong_file: Callable[[str], PublishError] = mismatch
    ) -> list[Findings]:
        findings, _ = await with_retries(
            lambda: self.store(pack, in_chunks(body), wrong_file),
            lambda error: isinstance(error, PublishError) and error.problem is Problem.BUSY,
        )
        return findings

    async def _get_range(self, key: str, start: int, stop: int) -> bytes | None:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Storage cannot be read"):
            return await self._storage.get_range(key, start, stop)


class _Checker:
    """Holds no more than a block of a pack at a time."""

    def __init__(self, pieces: Sequence[Piece], wrong_file: Callable[[str], PublishError]) -> None:
        self.findings: list[Findings] = []
        self._pieces = pieces
        self._wrong_file = wrong_file
        self._unread = b""
        self._checks = self._check_pieces()

    async def checked(self, body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """`body`, and then its table of contents."""
        batch = bytearray()
        async for chunk in body:
            batch += chunk
            if len(batch) >= _BATCH_BYTES:
                await in_thread(self._feed, batch)
                batch.clear()
            yield chunk
        await in_thread(self._feed, batch)
        if self._unread or len(self.findings) < len(self._pieces):
            raise self._wrong_file(self._pieces[: len(self.findings) + 1][-1].path)
        rows = json.dumps(self.findings, separators=(",", ":")).encode()
        yield hashlib.sha256(rows).hexdigest().encode() + b"\n" + rows

    def _feed(self, batch: bytearray) -> None:
        self._unread += batch
        next(self._checks, None)

    def _check_pieces(self) -> Iterator[None]:
        """It pauses whenever it needs more bytes."""
        offset = position = 0
        for path, start, length, sha256 in self._pieces:
            whole, content_type, blocks = hashlib.sha256(), "", []
            for done in range(0, length, BLOCK_BYTES):
                size = min(BLOCK_BYTES, length - done)
                while position + size > len(self._unread):
                    self._unread, position = self._unread[position:], 0
                    yield
                whole.update(block := self._unread[position : (position := position + size)])
                if length > BLOCK_BYTES:
                    blocks.append(hashlib.sha256(block).hexdigest())
                if path and start + done == 0:
                    content_type = sniffed_type(path, block[:SNIFF_BYTES])
            if whole.hexdigest() != sha256:
                raise self._wrong_file(path)
            self.findings.append(Findings(offset, content_type, blocks))
            offset += length
        self._unread = self._unread[position:]
