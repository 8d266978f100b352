"""Finding which of a site's versions and previews have a secret, by its bytes or by its files."""

import html
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import get_args

from cachetools import LRUCache

from gateway.concurrency import for_each
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.contract import MIN_NEEDLE_BYTES
from gateway.site.index import Stage
from gateway.versions.packed import PackedVersion
from gateway.versions.packs import PackReader
from gateway.versions.version import Version

_MAX_REMEMBERED = 200_000
_SNAPSHOT = "snippets, styles or a document"

_TAG = re.compile(rb"<[^<>]*>")
_ESCAPE = re.compile(rb"&#?\w{1,31};|%[0-9A-Fa-f]{2}|(?:\\u[0-9A-Fa-f]{4})+|\\[nrt]")
_LOST_IN_RENDERING = b" \t\r\n*_~`\\"  # white space, and Markdown's marks
_MAX_CLUES = 4
_MAX_GROWTH = 64  # of a needle, by the escapes and tags in it


class Search(ABC):
    """Versions share most of their pages, so each page is searched only once."""

    def __init__(self) -> None:
        self._by_page: dict[Extent, tuple[str, ...]] = {}

    @abstractmethod
    async def among(self, packs: PackReader, files: Sequence[ArtifactFile]) -> set[ArtifactFile]:
        """Returns the files that have what is sought."""

    @abstractmethod
    async def in_content(self, version: Version) -> bool:
        """Whether a version's snapshot has what is sought."""

    async def paths_in(self, version: Version) -> set[str]:
        """Returns where a version has what is sought. Raises `DamagedObject` if it cannot tell."""
        paths = {_SNAPSHOT} if await self.in_content(version) else set()
        if not isinstance(version, PackedVersion):
            found = await self.among(version.packs, await all_files(version))
            return paths | {file.path for file in found}
        pages = {page.extent: page for stage in get_args(Stage) for page in version.tree(stage)}
        unseen = [page for extent, page in pages.items() if extent not in self._by_page]
        new = {page.extent: files async for page, files in version.packs.pages(unseen)}
        found = await self.among(version.packs, [file for files in new.values() for file in files])
        for extent, files in new.items():
            self._by_page[extent] = tuple(file.path for file in files if found and file in found)
        return paths.union(*(self._by_page[extent] for extent in pages))


class SameFiles(Search):
    """Seeks whole files and snapshots, since any of a purged version's may be the secret."""

    def __init__(self) -> None:
        super().__init__()
        self.suspects: set[str | None] = set()  # by SHA-256

    async def suspect(self, purged: Version) -> None:
        self.suspects.add(purged.record.snapshot)
        self.suspects.update(file.sha256 for file in await all_files(purged) if file.size)

    async def clear(self, live: Version) -> None:
        """Clears what the live build has. Kept assets are an earlier build's, and clear nothing."""
        self.suspects.discard(live.record.snapshot)
        built = {file.path for file in await live.files("build")}
        self.suspects -= {file.sha256 for file in await all_files(live) if file.path in built}

    async def among(self, packs: PackReader, files: Sequence[ArtifactFile]) -> set[ArtifactFile]:
        return {file for file in files if file.sha256 in self.suspects}

    async def in_content(self, version: Version) -> bool:
        # A snippet outlasts the pages that it was added to, so equal files do not give it away.
        return version.record.snapshot is not None and version.record.snapshot in self.suspects


class Containing(Search):
    """Seeks bytes in a file or its path, also as a renderer or a build may have written them.

    It does not open compressed files.
    """

    def __init__(self, needle: bytes) -> None:
        super().__init__()
        self._needle = needle
        forms = {needle.translate(None, _LOST_IN_RENDERING), _plain(needle)}
        self._plain_forms = [form for form in forms if 2 * len(form) >= MIN_NEEDLE_BYTES]
        self._clues = _clues_to(needle)
        self._overlap = _MAX_GROWTH * len(needle)
        self._has_it = LRUCache[str, bool](_MAX_REMEMBERED)  # by a file's SHA-256

    def is_in(self, body: bytes) -> bool:
        if self._needle in body:
            return True
        if not any(clue in body for clue in self._clues):
            return False
        # Tags may split the needle, as in highlighted code, or hold it, as in a link.
        readings = map(_plain, (body, _TAG.sub(b"", body)))
        return any(form in text for text in readings for form in self._plain_forms)

    def is_in_json(self, value: object) -> bool:
        return self.is_in(json.dumps(value).encode())

    async def in_content(self, version: Version) -> bool:
        return self.is_in_json([await version.content("snapshot"), await version.content("report")])

    async def among(self, packs: PackReader, files: Sequence[ArtifactFile]) -> set[ArtifactFile]:
        has_it = {file.sha256: self._has_it.get(file.sha256) for file in files}
        unread = {file.sha256: file for file in files if has_it[file.sha256] is None}
        small = {file.extents[0]: file for file in unread.values() if len(file.extents) == 1}

        def note(file: ArtifactFile, is_found: bool) -> None:
            has_it[file.sha256] = self._has_it[file.sha256] = is_found

        async def search(file: ArtifactFile) -> None:
            is_found, tail = not file.extents and self.is_in(await packs.body(file)), b""
            async for block in packs.stream(file.extents):
                window = tail + block
                is_found, tail = is_found or self.is_in(window), window[-self._overlap :]
            note(file, is_found)

        await packs.scan(small, lambda extent, body: note(small[extent], self.is_in(body)))
        await for_each((each for each in unread.values() if len(each.extents) != 1), search, 2)
        return {file for file in files if has_it[file.sha256] or self.is_in(file.path.encode())}


def _clues_to(needle: bytes) -> list[bytes]:
    """Returns pieces of which a rewriting should leave one whole, since undoing it is slow.

    Nothing escapes a letter or a digit, and a tag or a line break seldom comes between two.
    """
    length = min(max(len(needle) // _MAX_CLUES, 3), 8)
    pieces = re.findall(rb"[A-Za-z0-9]{%d}" % length, _ESCAPE.sub(b" ", needle))
    return pieces[:: -(-len(pieces) // _MAX_CLUES)] if len(pieces) > 1 else [b""]


def _plain(body: bytes) -> bytes:
    """Undoes the escapes of HTML, URLs and JSON, and drops what rendering may add or lose."""
    return _ESCAPE.sub(_unescaped, body).translate(None, _LOST_IN_RENDERING)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if (text := escape[0].decode()).startswith("%"):
        return bytes.fromhex(text[1:])
    character: str = html.unescape(text) if text.startswith("&") else json.loads(f'"{text}"')
    return character.encode(errors="replace")


async def all_files(version: Version) -> list[ArtifactFile]:
    """Returns a version's files at every stage."""
    return list({file for stage in get_args(Stage) for file in await version.files(stage)})
