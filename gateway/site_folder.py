"""A folder on disk as an artifact: which files belong, under which paths."""

import atexit
import hashlib
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from gateway.concurrency import Progress, silently
from gateway.errors import Problem, PublishError
from gateway.site.artifact import PACK_BYTES, Artifact, ArtifactFile, SiteSize, check_path
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_FILES
from gateway.site.globs import name_matcher

# Links can multiply folders without adding a single file.
MAX_FOLDERS = 2 * MAX_SITE_FILES


@dataclass(frozen=True)
class FolderRules:
    include_hidden: Sequence[str] = ()  # These globs match a dot file's name or path.
    follow_outside_links: bool = False
    data_folder: Path | None = None  # It is never published, by whatever name it is reached.


class _Found(NamedTuple):
    source: Path
    size: int


class Folder:
    """Constructing one walks the folder and applies every rule. No file is read until `hash`."""

    def __init__(self, root: Path, rules: FolderRules) -> None:
        self.left_out: list[str] = []
        self.files: dict[str, _Found] = {}
        self._rules = rules
        self._is_included = name_matcher(rules.include_hidden)
        self._root = Path(os.path.realpath(root))
        self._data = rules.data_folder and Path(os.path.realpath(rules.data_folder))
        self._tally = SiteSize()
        self._folders = 0
        self._looks_like_data = lru_cache(_looks_like_data)
        self._spellings: dict[str, str] = {}
        if not self._root.is_dir():
            raise _bad(str(root), "is not a folder" if self._root.exists() else "does not exist")
        if self._is_data(self._root):
            raise _bad(str(root), "is in a gateway's data folder, which is never published")
        self._walk(self._root, "", {self._root})
        if not self.files:
            raise _bad(str(root), "has no files to publish")

    def hash(self, progress: Progress = silently) -> Artifact:
        return Artifact(self._hashed(progress))

    def start_of(self, path: str, size: int) -> bytes:
        """The first bytes of a file, and none if it is absent."""
        if path not in self.files:
            return b""
        with self.files[path].source.open("rb") as file:
            return file.read(size)

    def substitute(self, path: str, body: bytes) -> None:
        """Publish `body` at `path`, and leave the user's folder as it is."""
        descriptor, name = tempfile.mkstemp(prefix="sitegate-")
        atexit.register(Path(name).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as file:
            file.write(body)
        self.files[path] = _Found(Path(name), len(body))

    def _hashed(self, progress: Progress) -> Iterator[ArtifactFile]:
        advance = progress("Hashing", sum(found.size for found in self.files.values()))
        for path, (source, size) in self.files.items():
            whole, parts = hashlib.sha256(), []
            try:
                with source.open("rb", buffering=0) as file:
                    # One byte more than is left is asked for, which shows a file that has grown.
                    for start in range(0, size or 1, PACK_BYTES):
                        length, is_last = min(PACK_BYTES, size - start), start + PACK_BYTES >= size
                        if len(part := file.read(length + is_last)) != length:
                            raise changed(path)
                        whole.update(part)
                        if size > PACK_BYTES:
                            parts.append(hashlib.sha256(part).hexdigest())
            except OSError as error:
                raise unreadable(path, error) from error
            content_type = content_type_of(path)
            yield ArtifactFile(path, size, whole.hexdigest(), content_type, source, (), (*parts,))
            advance(size)

    def _walk(self, folder: Path, prefix: str, ancestors: set[Path]) -> None:
        self._folders += 1
        if self._folders > MAX_FOLDERS:
            raise PublishError(Problem.SITE_TOO_LARGE, f"The site has over {MAX_FOLDERS:,} folders")
        try:
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        except OSError as error:
            raise unreadable(prefix or str(folder), error) from error
        for entry in entries:
            path = prefix + entry.name
            try:
                if entry.is_file(follow_symlinks=False) and not entry.name.startswith("."):
                    self._add(path, folder / entry.name, entry.stat().st_size)
                else:
                    self._visit(folder / entry.name, path, ancestors)
            except OSError as error:
                raise unreadable(path, error) from error

    def _visit(self, entry: Path, path: str, ancestors: set[Path]) -> None:
        """Handles whatever is not plainly a file: a folder, a link or a dot file."""
        if entry == self._data:
            return
        if self._is_hidden(entry.name, path):
            self.left_out.append(path)
            return
        if self._is_data(real := self._follow(entry, path)):
            return
        status = real.stat()
        if stat.S_ISREG(status.st_mode):
            self._add(path, real, status.st_size)
        elif not stat.S_ISDIR(status.st_mode):
            raise _bad(path, "is not a regular file")
        elif real in ancestors:
            raise _bad(path, "is a link that loops")
        else:
            check_path(unicodedata.normalize("NFC", path))  # This also bounds the depth.
            self._walk(real, f"{path}/", ancestors | {real})

    def _add(self, path: str, source: Path, size: int) -> None:
        stored_as = unicodedata.normalize("NFC", path)
        if (other := self._spellings.setdefault(stored_as, path)) != path:
            raise _bad(path, f"and {other!a} are one name in Unicode NFC: rename one of them")
        self._tally.add(stored_as, size)
        self.files[stored_as] = _Found(source, size)

    def _follow(self, entry: Path, path: str) -> Path:
        if not entry.is_symlink():
            return entry
        try:
            real = Path(os.path.realpath(entry, strict=True))
        except FileNotFoundError:
            raise _bad(path, "is a link to something that does not exist") from None
        if not (self._rules.follow_outside_links or real.is_relative_to(self._root)):
            raise _bad(
                path, "is a link that leaves the folder: --follow-links publishes its target"
            )
        return real

    def _is_hidden(self, name: str, path: str) -> bool:
        if not name.startswith(".") or name == ".well-known":
            return False
        if name == ".sitegate":  # the data folder of a command that was run from elsewhere
            return True
        return not self._is_included(path)

    def _is_data(self, real: Path) -> bool:
        """Another server's data folder holds secrets just as this one's does."""
        if self._data is not None and real.is_relative_to(self._data):
            return True
        return any(map(self._looks_like_data, (real.parent, real)))


def _looks_like_data(folder: Path) -> bool:
    return (folder / "stamps").is_file() and (folder / "store/spool").is_dir()


def read_spans(spans: Iterable[tuple[ArtifactFile, int, int]]) -> bytes:
    """A pack's body, from the start and the length of each of its files' shares."""
    return b"".join([_read_span(*span) for span in spans])


def _read_span(file: ArtifactFile, start: int, length: int) -> bytes:
    if isinstance(file.source, bytes):
        return file.source[start : start + length]
    assert isinstance(file.source, Path)
    try:
        with file.source.open("rb", buffering=0) as opened:
            body, size = os.pread(opened.fileno(), length, start), opened.seek(0, os.SEEK_END)
    except OSError as error:
        raise unreadable(file.path, error) from error
    if (len(body), size) != (length, file.size):
        raise changed(file.path)
    return body


def changed(path: str) -> PublishError:
    return _bad(path, "changed while it was being published: let the build finish first")


def unreadable(path: str, error: OSError) -> PublishError:
    return _bad(path, f"cannot be read: {error.strerror}")


def _bad(path: str, reason: str) -> PublishError:
    return PublishError(Problem.BAD_FILES, f"{path!r} {reason}")
