"""Reading stored versions and previews: their lists of files, their differences and their bytes."""

import asyncio
import base64
import difflib
import hashlib
import io
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Self

from gateway.client.output import note, printable, printable_lines
from gateway.client.remote import Json, Remote
from gateway.concurrency import Progress, for_each, together
from gateway.errors import CommandError
from gateway.site.artifact import Artifact, ArtifactFile, check_path
from gateway.site.contract import MAX_LISTED, MAX_READ_BYTES, MAX_READ_PIECES

_AT_ONCE = 3
_MAX_PATCHED_BYTES = 2**20  # The time to compare two texts grows faster than their length.


class RemoteVersion:
    """A version or a preview on the server."""

    def __init__(self, remote: Remote, slug: str, name: str, stage: str = "served") -> None:
        self.name = name
        self._remote = remote
        self._site = f"/sites/{slug}"
        self._query = {"version": name, "stage": stage}

    async def files(self) -> Artifact:
        route = f"{self._site}/files"
        rows = (await self._remote.whole(route, "files", limit=MAX_LISTED, **self._query))["files"]
        return Artifact(ArtifactFile(row["path"], row["size"], row["sha256"], "") for row in rows)

    async def changes_since(self, old: Self) -> list[Json]:
        route, sides = f"{self._site}/diff", {"old": old.name, "new": self.name}
        return [*(await self._remote.whole(route, "changes", limit=MAX_LISTED, **sides))["changes"]]

    async def read(self, pieces: Sequence[Json]) -> list[bytes]:
        if not pieces:
            return []
        route, body = f"{self._site}/files/read", {"pieces": pieces}
        reply = await self._remote.call("POST", route, params=self._query, json=body)
        return [
            piece["text"].encode() if "text" in piece else base64.b64decode(piece["base64"])
            for piece in reply["pieces"]
        ]


async def pull_into(folder: Path, stored: RemoteVersion, progress: Progress) -> Artifact:
    """Downloads the files. They appear in `folder` only once all of them have been checked."""
    artifact = await stored.files()
    await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
    advance = progress("Downloading", artifact.size)
    with tempfile.TemporaryDirectory(prefix=".sitegate-", dir=folder) as scratch:
        places = await asyncio.to_thread(_create, Path(scratch), artifact.files)

        async def download(pieces: list[Json]) -> None:
            await asyncio.to_thread(_write, places, pieces, await stored.read(pieces))
            advance(sum(piece["length"] for piece in pieces))

        await for_each(_batches(_pieces_of(artifact.files)), download, _AT_ONCE)
        await asyncio.to_thread(_check, places, artifact.files)
        await asyncio.to_thread(_move, Path(scratch), folder)
    return artifact


async def patches(
    old: RemoteVersion, new: RemoteVersion, changes: Sequence[Json]
) -> AsyncIterator[tuple[str, str]]:
    """Yields each path with a unified diff, or with one line if a side is large or is not text."""

    async def bodies(stored: RemoteVersion, batch: list[Json], size: str) -> dict[str, bytes]:
        pieces = [{"path": each["path"], "length": each[size]} for each in batch if each[size]]
        paths = (piece["path"] for piece in pieces)
        return dict(zip(paths, await stored.read(pieces), strict=True))

    sized = [each | {"length": max(each["oldSize"] or 0, each["newSize"] or 0)} for each in changes]
    for batch in _batches(each for each in sized if each["length"] <= _MAX_PATCHED_BYTES):
        before, after = await together(bodies(old, batch, "oldSize"), bodies(new, batch, "newSize"))
        for change in batch:
            path = change["path"]
            yield path, _patch(change, before.get(path, b""), after.get(path, b""))
    for change in (each for each in sized if each["length"] > _MAX_PATCHED_BYTES):
        path = change["path"]
        yield path, f"Large file {printable(path)} is {printable(change['change'])}\n"


def _patch(change: Json, before: bytes, after: bytes) -> str:
    path, how = printable(change["path"]), printable(change["change"])
    if b"\0" in before or b"\0" in after or before == after:
        return f"{'Empty' if before == after else 'Binary'} file {path} is {how}\n"
    names = (
        "/dev/null" if how == "added" else f"a/{path}",
        "/dev/null" if how == "removed" else f"b/{path}",
    )
    old, new = ([*io.StringIO(body.decode(errors="surrogateescape"))] for body in (before, after))
    return printable_lines("".join(map(_ended, difflib.unified_diff(old, new, *names))))


def _ended(line: str) -> str:
    return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _pieces_of(files: Iterable[ArtifactFile]) -> Iterator[Json]:
    for file in files:
        for start in range(0, file.size, MAX_READ_BYTES):
            length = min(MAX_READ_BYTES, file.size - start)
            yield {"path": file.path, "start": start, "length": length}


def _batches(pieces: Iterable[Json]) -> Iterator[list[Json]]:
    """Yields the pieces in lists of as many as one request may ask for."""
    batch: list[Json] = []
    size = 0
    for piece in pieces:
        if len(batch) == MAX_READ_PIECES or size + piece["length"] > MAX_READ_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece["length"]
    if batch:
        yield batch


def _create(root: Path, files: Sequence[ArtifactFile]) -> dict[str, Path]:
    """Creates each file empty, and returns its place.

    A site can have both `a` and `a/b`, and `a` and `A`. A disk may not, so such a file is renamed.
    """
    places = {file.path: root / file.path for file in files}
    for path, place in places.items():
        check_path(path)  # A path from the server must not lead out of the folder.
        place.parent.mkdir(parents=True, exist_ok=True)
    for path in [path for path, place in places.items() if not _is_created(place)]:
        names = (f"{path}~{number}" for number in count(1))
        name = next(name for name in names if _is_created(root / name))
        note(f"warning: {path!r} clashes with another name on this disk, and is saved as {name!r}")
        places[path] = root / name
    return places


def _is_created(place: Path) -> bool:
    try:
        place.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _write(places: Mapping[str, Path], pieces: Sequence[Json], bodies: Sequence[bytes]) -> None:
    for piece, body in zip(pieces, bodies, strict=True):
        with places[piece["path"]].open("r+b") as file:
            file.seek(piece["start"])
            file.write(body)


def _check(places: Mapping[str, Path], files: Iterable[ArtifactFile]) -> None:
    for file in files:
        with places[file.path].open("rb") as written:
            if hashlib.file_digest(written, "sha256").hexdigest() != file.sha256:
                raise CommandError(f"{file.path!r} did not arrive as it is listed: pull again")


def _move(root: Path, folder: Path) -> None:
    # A download takes time, and renaming would replace a file that has been put there meanwhile.
    if [*folder.iterdir()] != [folder / root.name]:
        raise CommandError(f"{folder} is no longer empty: pull into a new folder")
    for entry in [*root.iterdir()]:
        entry.rename(folder / entry.name)
