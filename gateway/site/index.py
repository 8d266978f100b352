"""A packed version's index: which files it has, and where their bytes are.

File bodies lie end to end in packs, which are written once and belong to one site. A tree lists
files in the order of their case-folded paths. It is cut into pages at points that depend on the
paths alone, so a change to one file changes one page. Pages are kept in packs like any other bytes.

A version that has no index is flat: each of its files is an object under `s/`.
"""

import hashlib
import json
import sys
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.records import V1, Digest, Head, Moment, OperationId, Record, Revision

# A file is hashed in blocks, each an extent, so that a range can be checked without the rest.
BLOCK_BYTES = 256 * 1024
MAX_INDEX_BYTES = 8 * 2**20
OPEN_TAB_SECONDS = 86_400  # A replaced version's hashed assets are served for this long.

_MEAN_PAGE_FILES = 128
_MAX_PAGE_EXTENTS = 512

# served   what visitors get
# source   the same without snippets and styles; left out if it is the same
# build    the source without the assets that it has kept; left out if it is the same
# checks   what the quality checks found in each page, so that unchanged pages are not read again
Role = Literal["served", "source", "build", "checks"]
ContentName = Literal["snapshot", "report"]


class PackName(NamedTuple):
    """A pack's bodies take `size` bytes. An uploaded pack has a table of contents after them."""

    epoch: int  # This is the ledger's epoch when the pack was asked for.
    size: int
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.epoch}-{self.size}-{self.fingerprint}"

    @classmethod
    def parse(cls, name: str) -> "PackName":
        epoch, size, fingerprint = name.split("-")
        return cls(int(epoch), int(size), fingerprint)


class Page(NamedTuple):
    first: str  # This is the case-folded path of its first file.
    extent: Extent


class Blob(NamedTuple):
    """Bytes that the index names directly, so that they can be read without a page."""

    sha256: str
    extents: tuple[Extent, ...]


class Predecessor(NamedTuple):
    """A version that was live a short while ago, and may still be open in visitors' tabs."""

    revision: int
    digest: str
    index_id: str | None  # It is None if the version is flat.
    replaced_at: float


class Candidate(Record):
    """What a named preview's head and version record will say, should it be promoted."""

    kind: Literal["prebuilt", "rendered", "foreign"]
    build: Digest
    source: Digest
    source_digest: str
    notes: int
    skipped_assets: int | None
    title: str | None


class Index(Record):
    """One is written for each try at a publication, and for each preview."""

    v: V1
    digest: Digest  # This is the digest of the served files.
    epoch: int
    revision: Revision | None = None  # A preview has neither a revision nor an operation.
    operation: OperationId | None = None
    expires_at: Moment | None = None  # Only a preview that the ledger does not name has this.
    trees: dict[Role, list[Page]]
    rule_files: dict[str, Blob]
    contents: dict[ContentName, Blob]
    packs: list[str]  # This has every pack that a page, a file or a blob is in.
    predecessors: Sequence[Predecessor] = ()  # The latest comes first.
    vault: Digest | None = None  # This names the upload that was rendered, but does not keep it.
    candidate: Candidate | None = None  # Only a named preview has this.

    def tree(self, role: Role) -> list[Page]:
        if role in self.trees or role == "checks":
            return self.trees.get(role, [])
        return self.tree("source" if role == "build" else "served")

    def records(self) -> Iterator[Extent]:
        """Where its pages and its contents are."""
        yield from (page.extent for tree in self.trees.values() for page in tree)
        yield from (extent for blob in self.contents.values() for extent in blob.extents)

    @classmethod
    def decode(cls, body: bytes) -> "Index":
        return cls.model_validate_json(body, by_name=False)


def index_id(head: Head) -> str:
    """Two tries at one operation may pack its files differently. Their times tell them apart."""
    assert head.site
    name = f"{head.operation.id} {head.site.updated_at} {head.site.digest}"
    return hashlib.sha256(name.encode()).hexdigest()


def page_of(tree: Sequence[Page], path: str) -> Page | None:
    """The only page that can have `path`, in whatever letter case."""
    after = bisect_right(tree, path.casefold(), key=attrgetter("first"))
    return tree[after - 1] if after else None


def paginate(files: Iterable[ArtifactFile]) -> Iterator[tuple[str, bytes]]:
    """The first case-folded path and the bytes of each page."""
    page: list[ArtifactFile] = []
    first, last, extents = "", "", 0
    for file in sorted(files, key=lambda file: (file.path.casefold(), file.path)):
        folded = file.path.casefold()
        is_due = extents >= _MAX_PAGE_EXTENTS or not zlib.crc32(folded.encode()) % _MEAN_PAGE_FILES
        if page and is_due and folded != last:
            yield first, _encode_page(page)
            page, extents = [], 0
        first, last = first if page else folded, folded
        page.append(file)
        extents += len(file.extents) or 1
    if page:
        yield first, _encode_page(page)


def decode_page(body: bytes) -> list[ArtifactFile]:
    """The caller has checked `body` against its extent's hash."""
    return [
        ArtifactFile(
            path,
            size,
            sha256,
            sys.intern(content_type),
            None,
            tuple(
                Extent(sys.intern(pack), offset, length, own_sha256 or sha256)
                for pack, offset, length, own_sha256 in extents
            ),
        )
        for path, size, sha256, content_type, extents in json.loads(body)
    ]


def _encode_page(files: Iterable[ArtifactFile]) -> bytes:
    """Most files are one extent, whose hash is left out because it is the file's."""
    rows = [
        (
            file.path,
            file.size,
            file.sha256,
            file.content_type,
            [
                (pack, offset, length, "" if sha256 == file.sha256 else sha256)
                for pack, offset, length, sha256 in file.extents
            ],
        )
        for file in files
    ]
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":")).encode()


class Run(NamedTuple):
    """Extents that one ranged read of a pack can fetch."""

    pack: str
    span: range
    extents: list[Extent]

    def split(self, body: bytes) -> list[bytes] | None:
        """The bytes of each extent, or None if any of them fails its hash."""
        start = self.span.start
        parts = [body[at - start : at - start + length] for _, at, length, _ in self.extents]
        pairs = zip(parts, self.extents, strict=True)
        return parts if all(hashlib.sha256(a).hexdigest() == b.sha256 for a, b in pairs) else None


def runs_of(extents: Iterable[Extent], max_bytes: int, max_gap: int = 0) -> Iterator[Run]:
    """Joins neighbours, and keeps the order that they are given in."""
    run: list[Extent] = []
    for each in extents:
        if run and not (
            each.pack == run[0].pack
            and 0 <= each.offset - run[-1].offset - run[-1].length <= max_gap
            and each.offset + each.length - run[0].offset <= max_bytes
        ):
            yield _run(run)
            run = []
        run.append(each)
    if run:
        yield _run(run)


def _run(extents: list[Extent]) -> Run:
    first, last = extents[0], extents[-1]
    return Run(first.pack, range(first.offset, last.offset + last.length), extents)
