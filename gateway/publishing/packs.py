"""Cutting files into packs, and storing a pack while every file in it is checked.

After its files, a pack has a table of contents: what only the bytes could tell about each file.
One small read of it therefore both confirms the pack and completes the index.
"""

import hashlib
import json
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gateway.concurrency import in_chunks, in_thread, with_retries
from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.site.artifact import PACK_BYTES, ArtifactFile, Extent
from gateway.site.content_types import OCTETS, SNIFF_BYTES, sniffed_type
from gateway.site.index import BLOCK_BYTES, PackName
from gateway.versions.packs import PackReader
from signer.grants import MAX_OBJECT_BYTES

# This starts the fingerprint of a pack of a vault, in which any unpublished bytes may be secret.
PRIVATE_MARK = "v"
MAX_PACK_FILES = 4000  # bounds a pack's list of files, and its table of contents
_MAX_CONTENTS_BYTES = 2**20
_ROW_BYTES = 200  # room for one piece or one block in that table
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
    def of(cls, pieces: Sequence[Piece], epoch: int, salt: str, is_private: bool = False) -> "Pack":
        """Names a pack. The same pieces get the same name, which is what lets an upload resume.

        The salt differs for each revision, so that no later one adopts a pack that has gone bad.
        """
        fingerprint = hashlib.sha256(json.dumps([salt, pieces]).encode()).hexdigest()[:32]
        size = sum(piece.length for piece in pieces)
        return cls(str(PackName(epoch, size, PRIVATE_MARK * is_private + fingerprint)), pieces)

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
    content_type: str  # empty unless the piece starts a file
    blocks: Sequence[str]  # the hashes of its blocks, if it has more than one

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


def grouped(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Yields the pieces of each pack."""
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        if group and (size + piece.length > PACK_BYTES or len(group) == MAX_PACK_FILES):
            yield group
            group, size = [], 0
        group.append(piece)
        size += piece.length
    if group:
        yield group


def mismatch(path: str) -> PublishError:
    message = f"{path!r} must have the size and SHA-256 that its manifest gives"
    return PublishError(Problem.UPLOAD_MISMATCH, message)


async def read_findings(packs: PackReader, name: str) -> list[Findings] | None:
    """Reads a pack's table of contents. Returns None if the pack is not stored."""
    key, size = packs.key(name), PackName.parse(name).size
    if (table := await packs.records.get_range(key, size, size + _MAX_CONTENTS_BYTES)) is None:
        return None
    checksum, _, rows = table.partition(b"\n")
    if checksum != hashlib.sha256(rows).hexdigest().encode():
        raise DamagedObject(f"{key} has a damaged table of contents")
    return [Findings(*row) for row in json.loads(rows)]


async def receive_pack(packs: PackReader, pack: Pack, body: AsyncIterable[bytes]) -> bool:
    """Stores a pack as it arrives, unless a file in it is wrong. Returns whether it is new."""
    checker = _Checker(pack.pieces)

    async def checked() -> AsyncIterator[bytes]:
        batch = bytearray()
        async for chunk in body:
            batch += chunk
            if len(batch) >= _BATCH_BYTES:
                await in_thread(checker.take, batch)
                batch.clear()
            yield chunk
        await in_thread(checker.take, batch)
        yield checker.table()

    room = pack.size + _ROW_BYTES * (1 + len(pack.pieces) + pack.size // BLOCK_BYTES)
    return await _upload(packs, pack, checked(), room)


class BuiltPack(NamedTuple):
    """A pack whose bytes are all in memory."""

    pack: Pack
    body: bytes
    findings: list[Findings]

    @classmethod
    def of(cls, pack: Pack, bodies: Sequence[bytes]) -> "BuiltPack":
        checker = _Checker(pack.pieces)
        for body in bodies:
            checker.take(body)
        return cls(pack, b"".join([*bodies, checker.table()]), checker.findings)

    async def store(self, packs: PackReader) -> None:
        await with_retries(
            lambda: _upload(packs, self.pack, in_chunks(self.body), len(self.body)),
            lambda error: isinstance(error, PublishError) and error.problem is Problem.BUSY,
        )


async def _upload(packs: PackReader, pack: Pack, body: AsyncIterable[bytes], size: int) -> bool:
    try:
        return await packs.records.upload(packs.key(pack.name), body, size, OCTETS)
    except BackendError:
        # R2 takes one write a second to a key, so a twin's upload may be what failed this one.
        with suppress(BackendError):
            if await packs.has(pack.name):
                return False
        raise


class _Checker:
    """Checks a pack's body as it passes, holding no more than a block of it."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.findings: list[Findings] = []
        self._pieces = pieces
        self._unread = bytearray()
        self._offset = 0
        self._start_piece()

    def take(self, chunk: bytes | bytearray) -> None:
        """Adds to the body, and checks every whole block that has arrived."""
        self._unread += chunk
        while len(self.findings) < len(self._pieces):
            piece = self._pieces[len(self.findings)]
            size = min(BLOCK_BYTES, piece.length - self._done)
            if size > len(self._unread):
                return
            self._read_block(piece, bytes(self._unread[:size]))
            del self._unread[:size]

    def table(self) -> bytes:
        """Returns the table of contents, unless the body was too short or too long."""
        if len(self.findings) < len(self._pieces):
            raise mismatch(self._pieces[len(self.findings)].path)
        if self._unread:
            raise mismatch(self._pieces[-1].path)
        rows = json.dumps(self.findings, separators=(",", ":")).encode()
        return hashlib.sha256(rows).hexdigest().encode() + b"\n" + rows

    def _read_block(self, piece: Piece, block: bytes) -> None:
        if piece.path and piece.start + self._done == 0:
            self._content_type = sniffed_type(piece.path, block[:SNIFF_BYTES])
        if piece.length > BLOCK_BYTES:
            self._blocks.append(hashlib.sha256(block).hexdigest())
        self._whole.update(block)
        self._done += len(block)
        if self._done == piece.length:
            if self._whole.hexdigest() != piece.sha256:
                raise mismatch(piece.path)
            self.findings.append(Findings(self._offset, self._content_type, self._blocks))
            self._offset += piece.length
            self._start_piece()

    def _start_piece(self) -> None:
        self._done: int = 0
        self._whole = hashlib.sha256()
        self._blocks: list[str] = []
        self._content_type = ""
