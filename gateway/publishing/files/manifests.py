"""Stored lists of files, under `manifest/<key8>/<kind>/<digest>/`.

A manifest is kept in pages, so that no step reads or parses more than one page's worth. Its index
is written last, and so vouches for the pages. It says nothing of whether the files are stored.

The kind is part of the key, so that a digest of one kind means nothing as another:

    prebuilt   a site as its publisher gave it
    rendered   a site that the server made
    vault      notes and attachments, which are only ever input to the renderer
"""

from typing import Annotated, Literal

from pydantic import Field

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Records, invalid
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.keys import MANIFEST
from gateway.site.records import V1, Count, Digest, Record

PAGE_FILES = 500

Kind = Literal["prebuilt", "rendered", "vault"]

_MAX_PAGE_BYTES = 2 * 2**20


class Entry(Record):
    path: str
    size: Annotated[int, Field(ge=0)]
    sha256: Digest
    content_type: str


class Page(Record):
    v: V1
    files: Annotated[list[Entry], Field(min_length=1, max_length=PAGE_FILES)]


class Index(Record):
    v: V1
    pages: Count


class Manifests:
    def __init__(self, namespace: Namespace, kind: Kind) -> None:
        self._records = Records(namespace.storage, _MAX_PAGE_BYTES)
        self._key8 = namespace.key8
        self._kind = kind

    async def has(self, digest: str) -> bool:
        return await self._records.read(self._key(digest, "index"), Index) is not None

    async def save(self, artifact: Artifact) -> int:
        """Idempotent. Returns the number of pages."""
        starts = range(0, len(artifact.files), PAGE_FILES)
        for number, start in enumerate(starts):
            page = Page(v=1, files=list(map(_entry, artifact.files[start : start + PAGE_FILES])))
            stored = await self._records.ensure(self._key(artifact.digest, number), page)
            for ours, theirs in zip(page.files, stored.files, strict=False):
                if ours.size != theirs.size:  # which the digest does not cover
                    message = f"{ours.path!r} has {theirs.size} bytes in an earlier manifest"
                    raise PublishError(Problem.BAD_FILES, message)
        index = Index(v=1, pages=len(starts))
        return (await self._records.ensure(self._key(artifact.digest, "index"), index)).pages

    async def page(self, digest: str, number: int) -> list[ArtifactFile]:
        if number >= (pages := await self._count_pages(digest)):
            raise PublishError(Problem.BAD_REQUEST, f"page: the last is {pages - 1}")
        return await self._read_page(digest, number)

    async def load(self, digest: str) -> Artifact:
        files: list[ArtifactFile] = []
        for number in range(await self._count_pages(digest)):
            files += await self._read_page(digest, number)
        artifact = await in_thread(Artifact, files)
        if artifact.digest != digest:
            raise invalid(self._key(digest, "index"))
        return artifact

    async def _count_pages(self, digest: str) -> int:
        if index := await self._records.read(self._key(digest, "index"), Index):
            return index.pages
        message = f"No {self._kind} manifest has the digest {digest}: send it first"
        raise PublishError(Problem.UPLOAD_MISSING, message)

    async def _read_page(self, digest: str, number: int) -> list[ArtifactFile]:
        page = await self._records.read(key := self._key(digest, number), Page)
        if page is None:
            raise invalid(key)
        return [ArtifactFile(**dict(entry)) for entry in page.files]

    def _key(self, digest: str, name: str | int) -> str:
        return MANIFEST(self._key8, self._kind, digest, name)


def _entry(file: ArtifactFile) -> Entry:
    return Entry(path=file.path, size=file.size, sha256=file.sha256, content_type=file.content_type)
