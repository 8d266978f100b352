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
from typing import ClassVar, Literal, NamedTuple

from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.records import (
    V1,
    Digest,
    Head,
    Moment,
    OperationId,
    Record,
    Revision,
    TupleRecord,
)
from gateway.site.version import Base, ContentName, SourceKind

# A file is hashed in blocks, each an extent, so that a range can be checked without the rest.
BLOCK_BYTES = 256 * 1024
OPEN_TAB_SECONDS = 86_400  # A replaced version's hashed assets are served for this long.

_MEAN_PAGE_FILES = 128
_MAX_PAGE_EXTENTS = 512

# served   what visitors get
# source   the same without snippets and styles; left out if it is the same
# build    the source without the assets that it has kept; left out if it is the same
# checks   what the quality checks found in each page, so that unchanged pages are not read again
Role = Literal["served", "source", "build", "checks"]
Stage = Literal["served", "source", "build"]
PlanKind = Literal["prebuilt", "vault"]
PageOfFiles = tuple[ArtifactFile, ...]


class PackName(NamedTuple):
    """A pack's bodies take `size` bytes. An uploaded pack has a table of contents after them."""

    epoch: int  # the ledger's epoch when the pack was asked for
    size: int
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.epoch}-{self.size}-{self.fingerprint}"

    @classmethod
    def parse(cls, name: str) -> "PackName":
        epoch, size, fingerprint = name.split("-")
        return cls(int(epoch), int(size), fingerprint)


class TreePage(NamedTuple):
    first: str  # the case-folded path of its first file
    extent: Extent


class Blob(NamedTuple):
    """Bytes that the index names directly, so that they can be read without a page."""

    sha256: str
    extents: tuple[Extent, ...]


class Predecessor(NamedTuple):
    """A version that was live a short while ago, and may still be open in visitors' tabs."""

    revision: int
    digest: str
    index_id: str | None  # None if the version is flat
    replaced_at: float


class PreviewFacts(Record):
    """What a preview was made of, which its head and its version record say once it is promoted."""

    kind: SourceKind
    build: Digest
    source: Digest
    source_digest: str
    notes: int
    skipped_assets: int | None
    title: str | None


class Index(TupleRecord):
    """One is written for each try at a publication, and for each preview."""

    size_limit: ClassVar = 8 * 2**20

    v: V1
    digest: Digest  # of the served files
    epoch: int
    revision: Revision | None = None  # a preview has neither a revision nor an operation
    operation: OperationId | None = None
    expires_at: Moment | None = None  # only for a preview that the ledger does not name
    trees: dict[Role, list[TreePage]]
    rule_files: dict[str, Blob]
    contents: dict[ContentName, Blob]
    packs: list[str]  # every pack that a page, a file or a blob is in
    predecessors: Sequence[Predecessor] = ()  # the latest first
    replaced: Sequence[str] = ()  # the `path_hash` of each asset that it took the place of
    vault: Digest | None = None  # names the upload that was rendered, but does not keep it
    candidate: PreviewFacts | None = None  # only for a preview

    def tree(self, role: Role) -> list[TreePage]:
        if role in self.trees or role == "checks":
            return self.trees.get(role, [])
        return self.tree("source" if role == "build" else "served")

    def pages(self) -> list[TreePage]:
        """Returns the pages of all its trees, each once."""
        return list(dict.fromkeys(page for tree in self.trees.values() for page in tree))

    def records(self) -> Iterator[Extent]:
        """Yields where its pages and its contents are."""
        yield from (page.extent for page in self.pages())
        yield from (extent for blob in self.contents.values() for extent in blob.extents)


class Plan(TupleRecord, extra="ignore"):
    """Where a manifest's files will be once the missing packs have been sent.

    It keeps nothing from the collector, which removes it once `epoch` is before the cut-off.
    """

    size_limit: ClassVar = Index.size_limit

    v: V1
    epoch: int
    bases: Sequence[Base]
    fresh: bool  # the publication is to reuse nothing
    fingerprint: str  # equal for two plans of one manifest only if they are the same plan
    tree: list[TreePage]
    uploads: list[str]  # the packs that the publisher sends


def index_id(head: Head) -> str:
    """Returns the id of a head's index.

    Two tries at one operation may pack its files differently. Their times tell them apart.
    """
    assert head.site
    name = f"{head.operation.id} {head.site.updated_at} {head.site.digest}"
    return hashlib.sha256(name.encode()).hexdigest()


def path_hash(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:16]


def tree_order(path: str) -> tuple[str, str]:
    """Returns the key by which a tree sorts a path."""
    return path.casefold(), path


def page_of(tree: Sequence[TreePage], path: str) -> TreePage | None:
    """Returns the only page that can have `path`, in whatever letter case."""
    after = bisect_right(tree, path.casefold(), key=attrgetter("first"))
    return tree[after - 1] if after else None


def paginate(files: Iterable[ArtifactFile]) -> Iterator[PageOfFiles]:
    """Cuts files into the pages of a tree."""
    page: list[ArtifactFile] = []
    last, extents = "", 0
    for folded, file in sorted([(file.path.casefold(), file) for file in files]):
        is_due = extents >= _MAX_PAGE_EXTENTS or not zlib.crc32(folded.encode()) % _MEAN_PAGE_FILES
        if is_due and page and folded != last:
            yield tuple(page)
            page, extents = [], 0
        page.append(file)
        last, extents = folded, extents + (len(file.extents) or 1)
    if page:
        yield tuple(page)


def decode_page(body: bytes) -> PageOfFiles:
    """Parses a page, which the caller has checked against its extent's hash."""
    files = []
    for path, size, sha256, content_type, rows in json.loads(body):
        extents = [
            Extent(sys.intern(pack), offset, length, own_sha256 or sha256)
            for pack, offset, length, own_sha256 in rows
        ]
        files.append(ArtifactFile(path, size, sha256, sys.intern(content_type), None, (*extents,)))
    return tuple(files)


def encode_page(files: PageOfFiles) -> bytes:
    """Returns a page's bytes. An extent's hash is left out where it is the file's."""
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


class ExtentRun(NamedTuple):
    """Extents that one ranged read of a pack can fetch."""

    pack: str
    span: range
    extents: list[Extent]

    def split(self, body: bytes) -> list[bytes] | None:
        """Returns the bytes of each extent, or None if any of them fails its hash."""
        start = self.span.start
        parts = [body[at - start : at - start + length] for _, at, length, _ in self.extents]
        pairs = zip(parts, self.extents, strict=True)
        return parts if all(hashlib.sha256(a).hexdigest() == b.sha256 for a, b in pairs) else None


def runs_of(extents: Iterable[Extent], max_bytes: int, max_gap: int = 0) -> Iterator[ExtentRun]:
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


def _run(extents: list[Extent]) -> ExtentRun:
    first, last = extents[0], extents[-1]
    return ExtentRun(first.pack, range(first.offset, last.offset + last.length), extents)
