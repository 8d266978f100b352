"""A flat version, in which each file is an object of its own under `s/<key8>/<digest>/`.

The Worker serves nothing else, other API servers write nothing else, and format 1 stored every
version so. Nothing lists the files but the store, so their list is held to the digest.
"""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from gateway.concurrency import Progress, for_each, in_thread, silently
from gateway.errors import DamagedObject, Problem, PublishError
from gateway.site.artifact import ArtifactFile, check_path, digest_of_files, excess_for_worker
from gateway.site.index import Stage, tree_order
from gateway.site.keys import CONTENT, artifact_prefix
from gateway.site.records import SiteRecord
from gateway.site.version import ContentName, Json, StoredContent
from gateway.versions.packs import PackReader
from gateway.versions.version import FileSpan, Verified, Version

_SMALL_FILE_BYTES = 2**20


@dataclass
class FlatVersion(Version):
    _listed: dict[str, list[ArtifactFile]] = field(default_factory=dict)  # by artifact digest
    _doubt: str | None = None

    def prefix(self, stage: Stage = "served") -> str:
        digests = {"served": self.digest, "source": self.record.source, "build": self.record.build}
        return artifact_prefix(self.packs.address.key8, digests[stage])

    async def paths(self, stage: Stage = "served") -> set[str]:
        """Lists its files without reading them, and so checks only their number."""
        prefix = self.prefix(stage)
        paths = {key.removeprefix(prefix) for key in await self.packs.records.keys(prefix)}
        if self.head and len(paths) < (self.site.files if prefix == self.prefix() else 1):
            raise DamagedObject(f"{prefix} has lost files: {len(paths):,} are left")
        return paths

    async def files(self, stage: Stage = "served") -> Sequence[ArtifactFile]:
        if (prefix := self.prefix(stage)) not in self._listed:
            measure = partial(self._measure, prefix)
            files = await for_each(await self.packs.records.keys(prefix), measure)
            await in_thread(self._judge, prefix, files)
            self._listed[prefix] = sorted(files, key=lambda file: tree_order(file.path))
        return self._listed[prefix]

    async def read(self, spans: Sequence[FileSpan], stage: Stage = "served") -> list[bytes | None]:
        async def read(span: FileSpan) -> bytes | None:
            check_path(span.path)
            key = self.prefix(stage) + span.path
            return await self.packs.records.get_range(key, span.start, span.start + span.length)

        bodies = await for_each(spans, read)
        if None in bodies:
            await self.paths(stage)  # A file that is lost must not pass for one that never was.
        return bodies

    async def verify(self, verified: Verified) -> str | None:
        stages: Sequence[Stage] = ("served", "source", "build")
        for stage in stages:
            if (prefix := self.prefix(stage)) not in verified:
                await self.files(stage)
                verified.update(() if self._doubt else [prefix])
        await self.content("snapshot")
        await self.content("report")
        return self._doubt

    async def _content(self, name: ContentName) -> Json:
        key = CONTENT(self.packs.address.key8, getattr(self.record, name))
        if stored := await self.packs.records.read(key, StoredContent):
            return stored.value
        raise DamagedObject(f"{key} is missing")

    async def _measure(self, prefix: str, key: str) -> ArtifactFile:
        if file := await self.packs.records.as_file(key, key.removeprefix(prefix)):
            return file
        raise DamagedObject(f"{key} is listed, but is not there")

    def _judge(self, prefix: str, files: list[ArtifactFile]) -> None:
        """Refuses files that are not the artifact, and notes a doubt if that cannot be told."""
        if verdict := gives_digest(files, prefix.split("/")[2]):
            return
        size = sum(file.size for file in files)
        found = f"{prefix} has {len(files):,} files and {size:,} bytes"
        site = self.site if self.head and prefix == self.prefix() else None
        if site and (site.files, site.bytes) != (len(files), size):
            raise DamagedObject(f"{found}, but its head says {site.files:,} and {site.bytes:,}")
        # Sitegate sorts by code point, so a digest that it computed leaves no doubt.
        is_ours = self.record.kind != "foreign" or not prefix.endswith(f"/{self.record.source}/")
        if verdict is False or is_ours or (site and site.source_digest == f"sha256:{site.digest}"):
            raise DamagedObject(f"{found}, and they do not give its digest")
        self._doubt = (
            f"{found}{', as its head says' if site else ''}, and all can be read. Its digest did "
            "not match: either bytes changed, or its writer sorted non-ASCII names in another order"
        )


def gives_digest(files: Collection[ArtifactFile], digest: str) -> bool | None:
    """Whether the files have this digest. None if another order of their names might give it."""
    if any(
        digest_of_files(sorted(files, key=lambda file: order(file.path))) == digest
        for order in (str, collation_key)
    ):
        return True
    return False if len(files) < 2 or all(file.path.isascii() for file in files) else None


_BEFORE_LETTERS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789"
_RANKS = {char: rank - len(_BEFORE_LETTERS) for rank, char in enumerate(_BEFORE_LETTERS)}


def collation_key(path: str) -> tuple[list[int], str, list[bool]]:
    """Sorts as ICU does for the Worker's API server: by letters, then accents, then case.

    It is exact for ASCII paths. For others it is a guess, which a matching digest then proves.
    """
    decomposed = unicodedata.normalize("NFD", path)
    bare = "".join(char for char in decomposed if not unicodedata.combining(char))
    letters = [_RANKS.get(char, ord(char)) for char in bare.casefold()]
    return letters, decomposed.casefold(), [char.isupper() for char in bare]


def check_fits_worker(it: SiteRecord | Collection[ArtifactFile]) -> None:
    if excess := it.excess_for_worker() if isinstance(it, SiteRecord) else excess_for_worker(it):
        raise PublishError(Problem.SITE_TOO_LARGE, f"The store has the worker layout, but {excess}")


async def write_flat(
    packs: PackReader, digest: str, files: Sequence[ArtifactFile], progress: Progress = silently
) -> None:
    """Writes packed files as the flat artifact `digest`, apart from those that it has already."""
    check_fits_worker(files)
    prefix = artifact_prefix(packs.address.key8, digest)
    present = set(await packs.records.keys(prefix))
    lacking = [file for file in files if prefix + file.path not in present]
    advance = progress(str(packs.address), len(lacking))

    async def write(file: ArtifactFile) -> None:
        key, body = prefix + file.path, packs.stream(file.extents)
        await packs.records.upload(key, body, file.size, file.content_type, file.sha256)
        advance(1)

    await for_each((file for file in lacking if file.size <= _SMALL_FILE_BYTES), write)
    await for_each((file for file in lacking if file.size > _SMALL_FILE_BYTES), write, at_once=2)
