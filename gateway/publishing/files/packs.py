"""Cutting files into packs, and storing a pack while every file in it is checked.

After its files, a pack has a table of contents: what only the bytes could tell about each file.
One small read of it therefore both confirms the pack and completes the index.
"""

import hashlib
import json
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from functools import partial
from typing import NamedTuple

from gateway.concurrency import for_each, in_chunks, in_thread, together, with_retries
from gateway.errors import DamagedObject, Problem, PublishError, storage_failure_is
from gateway.pack_reader import PackReader
from gateway.site.artifact import PACK_BYTES, ArtifactFile, Extent
from gateway.site.content_types import OCTETS, SNIFF_BYTES, sniffed_type
from gateway.site.index import BLOCK_BYTES, Index, PackName, Run, runs_of
from gateway.site.keys import PACK, Address
from signer import Code, Refusal, StorageClient
from signer.grants import MAX_OBJECT_BYTES

# This starts the fingerprint of a pack of a vault, in which any unpublished bytes may be secret.
PRIVATE_MARK = "v"
MAX_PACK_FILES = 4000  # This bounds a pack's list of files, and its table of contents.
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
    def of(
        cls, pieces: Sequence[Piece], epoch: int, salt: str, *, is_private: bool = False
    ) -> "Pack":
        """The same pieces get the same name, which is what lets an upload resume.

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


def grouped(pieces: Iterable[Piece], max_files: int = MAX_PACK_FILES) -> Iterator[list[Piece]]:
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

    async def check(self, index: Index, spared: Collection[str]) -> bool:
        """Whether a version has all its packs. Their bytes are checked too, except in `spared`."""
        if not all(await for_each(index.packs, self.is_stored)):
            return False
        served, _ = await together(self.files(index.tree("served")), self.gather(index.records()))
        extents = sorted(
            {each for file in served for each in file.extents if each.pack not in spared}
        )

        async def read(run: Run) -> None:
            await self.run(run)

        await for_each(runs_of(extents, PACK_BYTES // 2, PACK_BYTES), read, at_once=4)
        return True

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
    """Checks a pack's body as it passes, holding no more than a batch of it."""

    def __init__(self, pieces: Sequence[Piece], wrong_file: Callable[[str], PublishError]) -> None:
        self.findings: list[Findings] = []
        self._pieces = pieces
        self._wrong_file = wrong_file
        self._unread = bytearray()
        self._offset = 0
        self._start_piece()

    async def checked(self, body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """`body`, and then its table of contents."""
        async for chunk in body:
            self._unread += chunk
            if len(self._unread) >= _BATCH_BYTES:
                await in_thread(self._read_blocks)
            yield chunk
        await in_thread(self._read_blocks)
        if len(self.findings) < len(self._pieces):
            raise self._wrong_file(self._pieces[len(self.findings)].path)
        if self._unread:
            raise self._wrong_file(self._pieces[-1].path)
        rows = json.dumps(self.findings, separators=(",", ":")).encode()
        yield hashlib.sha256(rows).hexdigest().encode() + b"\n" + rows

    def _read_blocks(self) -> None:
        """Takes every whole block that has arrived."""
        while len(self.findings) < len(self._pieces):
            piece = self._pieces[len(self.findings)]
            size = min(BLOCK_BYTES, piece.length - self._done)
            if size > len(self._unread):
                return
            self._read_block(piece, bytes(self._unread[:size]))
            del self._unread[:size]

    def _read_block(self, piece: Piece, block: bytes) -> None:
        if piece.path and piece.start + self._done == 0:
            self._content_type = sniffed_type(piece.path, block[:SNIFF_BYTES])
        if piece.length > BLOCK_BYTES:
            self._blocks.append(hashlib.sha256(block).hexdigest())
        self._whole.update(block)
        self._done += len(block)
        if self._done == piece.length:
            if self._whole.hexdigest() != piece.sha256:
                raise self._wrong_file(piece.path)
            self.findings.append(Findings(self._offset, self._content_type, self._blocks))
            self._offset += piece.length
            self._start_piece()

    def _start_piece(self) -> None:
        self._done: int = 0
        self._whole = hashlib.sha256()
        self._blocks: list[str] = []
        self._content_type = ""
