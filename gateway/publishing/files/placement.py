"""Where each file of a manifest goes: where its content already is, or into a new pack."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from gateway.publishing.files.packs import Pack, Piece, mismatch, pieces_of
from gateway.site.artifact import ArtifactFile, Extent

_EMPTY_SHA256 = hashlib.sha256().hexdigest()


class Placement(NamedTuple):
    files: list[ArtifactFile]  # Each has its extents.
    uploads: list[Pack]
    untyped: list[int]  # These files have stored content, but not yet the type for their name.


def place(
    files: Sequence[ArtifactFile],
    stored: Sequence[ArtifactFile],
    cut: Callable[[Iterable[Piece]], list[Pack]],
    *,
    trusts_types: bool,
) -> Placement:
    """`cut` makes packs of the new pieces. `trusts_types` says if the stored types carry over."""
    placed, untyped = [], []
    new: dict[tuple[str, int, str], ArtifactFile] = {}
    for file, old in zip(files, _with_same_content(files, stored), strict=True):
        if file.size == 0 and file.sha256 != _EMPTY_SHA256:
            raise mismatch(file.path)
        if old is None:
            new.setdefault(_twin_key(file), file)
            placed.append(file)
        elif trusts_types and old.path == file.path:
            placed.append(old)
        elif trusts_types and _ending(old.path) == _ending(file.path):
            placed.append(old._replace(path=file.path))
        else:
            untyped.append(len(placed))
            placed.append(file._replace(extents=old.extents))

    uploads = cut(chain.from_iterable(map(pieces_of, new.values())))
    extents: dict[str, tuple[Extent, ...]] = defaultdict(tuple)
    for pack in uploads:
        for piece, extent in zip(pack.pieces, pack.extents(), strict=True):
            extents[piece.path] += (extent,)
    for number, file in enumerate(placed):
        if file.size and not file.extents:
            placed[number] = file._replace(extents=extents[new[_twin_key(file)].path])
    return Placement(placed, uploads, untyped)


def _with_same_content(
    files: Sequence[ArtifactFile], stored: Sequence[ArtifactFile]
) -> list[ArtifactFile | None]:
    """For each file, a stored one with its content. The one at its own path is preferred."""
    by_path = {old.path: old for old in stored}

    def unchanged(file: ArtifactFile) -> ArtifactFile | None:
        old = by_path.get(file.path)
        return old if old and (old.sha256, old.size) == (file.sha256, file.size) else None

    sought = {file.sha256 for file in files if not unchanged(file)}
    by_content = {(old.sha256, old.size): old for old in stored if old.sha256 in sought}
    return [unchanged(file) or by_content.get((file.sha256, file.size)) for file in files]


def _ending(path: str) -> str:
    """Equal bytes have equal content types if their names agree from the first dot on."""
    name = path.rpartition("/")[2]
    return sys.intern(name[max(0, name.find(".")) :])


def _twin_key(file: ArtifactFile) -> tuple[str, int, str]:
    return file.sha256, file.size, _ending(file.path)
