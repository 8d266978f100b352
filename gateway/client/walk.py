"""A folder on disk as an artifact: which files belong, and under which paths."""

# Making a `Path` for a small file takes longer than hashing it.
# ruff: noqa: PTH112, PTH113, PTH120

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from gateway.client.hazards import hazard_in, refuse_hazards
from gateway.client.ignore import Exclusions, exclusion_matcher
from gateway.client.reading import bad_file, read_span, unreadable
from gateway.concurrency import Progress, silently
from gateway.errors import Problem, PublishError
from gateway.site.artifact import PACK_BYTES, Artifact, ArtifactFile, SiteSize, check_path
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_BYTES, MAX_SITE_FILES
from gateway.site.globs import name_matcher

# Links can multiply folders without adding a single file.
MAX_FOLDERS = 2 * MAX_SITE_FILES

_BACKUP_ENDINGS = (
    *("~", ".bak", ".old", ".orig", ".rej", ".save", ".swp", ".swo", ".crswap"),
    *("___jb_old___", "___jb_tmp___"),
)


class FolderOptions(NamedTuple):
    """What both `publish` and `serve` are told about a folder."""

    slug: str | None = None
    exclude: Sequence[str] = ()  # Globs of files and folders to leave out.
    include_hidden: Sequence[str] = ()  # Globs of dot files, backups and hazards to publish.
    follow_outside_links: bool = False
    keep_assets: Sequence[str] = ()
    skip_unsupported_rules: bool = False
    allow_no_index: bool = False
    data_folder: Path | None = None  # Never published, by whatever name it is reached.
    is_vault: bool = False


class Folder:
    """The files that a folder publishes. Making one walks it, and `hash` reads the files."""

    def __init__(self, root: Path, options: FolderOptions) -> None:
        self.files: dict[str, ArtifactFile] = {}  # As yet without their hashes and types.
        self.left_out: dict[str, str] = {}  # Each path, with the option or the list behind it.
        self._options = options
        self._is_included = name_matcher(options.include_hidden)
        self._root = os.path.realpath(root)
        self._data = options.data_folder and os.path.realpath(options.data_folder)
        self._tally = SiteSize()
        self._folders = 0
        if not root.is_dir():
            raise bad_file(str(root), "is not a folder" if root.exists() else "does not exist")
        if self._is_in_data(self._root):
            raise bad_file(str(root), "is in a gateway's data folder, which is never published")
        self._walk((self._root,), "", Exclusions.around(root, options.exclude, options.is_vault))
        if not self.files:
            causes = ", ".join(dict.fromkeys(self.left_out.values()))
            raise bad_file(str(root), f"has no files to publish{causes and f' (see {causes})'}")
        if self.left_out and not options.follow_outside_links:
            self._refuse_links_to_what_is_left_out()

    def hash(self, progress: Progress = silently) -> Artifact:
        """Reads every file once. It fails if any is a hazard, such as a private key."""
        advance = progress("Hashing", sum(file.size for file in self.files.values()))
        files, hazards = [], {}
        for path, file in self.files.items():
            start = read_span(file, 0, min(file.size, PACK_BYTES))
            if hazard := hazard_in(path, start):
                hazards[path] = hazard
            files.append(_hashed(file, start))
            advance(file.size)
        refuse_hazards(hazards, self._options.include_hidden)
        return Artifact(files)

    def idle_exclusions(self) -> list[str]:
        """Returns the globs of `--exclude` that leave nothing out."""
        root, globs = Path(self._root), self._options.exclude
        return [it for it in globs if not any(map(exclusion_matcher(root, [it]), self.left_out))]

    def read(self, path: str, limit: int = MAX_SITE_BYTES) -> bytes:
        """Returns a file's bytes up to `limit`, or none if it is absent."""
        file = self.files.get(path)
        return read_span(file, 0, min(file.size, limit)) if file else b""

    def substitute(self, path: str, body: bytes) -> None:
        """Publishes `body` at `path`, and leaves the user's folder as it is."""
        self.files[path] = ArtifactFile(path, len(body), "", "", body)

    def _walk(self, trail: tuple[str, ...], prefix: str, exclusions: Exclusions) -> None:
        """Adds the files of the last folder in `trail`, which has the real path of each level."""
        self._folders += 1
        if self._folders > MAX_FOLDERS:
            raise PublishError(Problem.SITE_TOO_LARGE, f"The site has over {MAX_FOLDERS:,} folders")
        path = prefix or trail[-1]
        try:
            entries = {entry.name: entry for entry in os.scandir(trail[-1])}
            if "stamps" in entries and _looks_like_data(trail[-1]):
                return
            exclusions = exclusions.inside(trail[-1], prefix, entries)
            has_exclusions = bool(exclusions.globs or exclusions.lists)
            for name in sorted(entries):
                entry, path = entries[name], prefix + name
                is_plain = entry.is_file(follow_symlinks=False)
                is_folder = not is_plain and os.path.isdir(entry)
                if is_folder and entry.path == self._data:
                    continue
                if has_exclusions and (cause := exclusions.cause(path, is_folder)):
                    self.left_out[path] = cause
                elif self._is_hidden(name, path, is_folder):
                    self.left_out[path] = "--include-hidden"
                elif is_plain:
                    self._add(path, entry.path, entry.stat().st_size)
                else:
                    self._visit(entry, path, trail, exclusions)
        except OSError as error:
            raise unreadable(path, error) from error

    def _visit(
        self, entry: os.DirEntry[str], path: str, trail: tuple[str, ...], exclusions: Exclusions
    ) -> None:
        """Adds a folder, or what a link leads to."""
        real = entry.path
        if entry.is_symlink() and self._is_in_data(real := self._target_of(real, path)):
            return
        if entry.is_dir():
            if real in trail:
                raise bad_file(path, "is a link that loops")
            check_path(normalize("NFC", path))  # It also bounds the depth.
            self._walk((*trail, real), f"{path}/", exclusions)
        elif entry.is_file():
            self._add(path, real, entry.stat().st_size)
        else:
            raise bad_file(path, "is not a regular file")

    def _add(self, path: str, source: str, size: int) -> None:
        stored_as = normalize("NFC", path)
        if stored_as in self.files:
            raise bad_file(path, "and another file have one name in Unicode NFC: rename one")
        self._tally.add(stored_as, size)
        self.files[stored_as] = ArtifactFile(stored_as, size, "", "", source)

    def _target_of(self, link: str, path: str) -> str:
        try:
            real = os.path.realpath(link, strict=True)
        except FileNotFoundError:
            raise bad_file(path, "is a link to something that does not exist") from None
        if not (self._options.follow_outside_links or Path(real).is_relative_to(self._root)):
            raise bad_file(
                path, "is a link that leaves the folder: --follow-links publishes its target"
            )
        return real

    def _refuse_links_to_what_is_left_out(self) -> None:
        for path, file in self.files.items():
            if (target := str(file.source).removeprefix(f"{self._root}/")) == path:
                continue
            if any(str(place) in self.left_out for place in (target, *Path(target).parents)):
                reason = f"is a link to {target!r}, which is left out: --follow-links publishes it"
                raise bad_file(path, reason)

    def _is_hidden(self, name: str, path: str, is_folder: bool) -> bool:
        """Returns whether it is a dot file or an editor's backup that the user has not named."""
        if name[0] == ".":
            # A command that was run from inside the folder keeps its data in `.sitegate`.
            return name == ".sitegate" or not (name == ".well-known" or self._is_included(path))
        is_backup = name.lower().endswith(_BACKUP_ENDINGS) or name[0] == "#" == name[-1]
        return is_backup and not is_folder and not self._is_included(path)

    def _is_in_data(self, real: str) -> bool:
        """Returns whether it is in a data folder. Another server's holds secrets too."""
        if self._data and Path(real).is_relative_to(self._data):
            return True
        return _looks_like_data(real) or _looks_like_data(os.path.dirname(real))


def _hashed(file: ArtifactFile, start: bytes) -> ArtifactFile:
    """Returns the file with its hashes and its type. `start` is its share of its first pack."""
    whole = sha256(start)
    parts = [whole.hexdigest()] if file.size > PACK_BYTES else []
    for offset in range(PACK_BYTES, file.size, PACK_BYTES):
        part = read_span(file, offset, min(file.size - offset, PACK_BYTES))
        whole.update(part)
        parts.append(sha256(part).hexdigest())
    digest, content_type = whole.hexdigest(), content_type_of(file.path)
    return ArtifactFile(file.path, file.size, digest, content_type, file.source, (), tuple(parts))


def _looks_like_data(folder: str) -> bool:
    return os.path.isfile(f"{folder}/stamps") and os.path.isdir(f"{folder}/store/spool")
