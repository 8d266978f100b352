"""An artifact: a set of files, named by a digest of all of them."""

import hashlib
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from gateway.errors import Problem, PublishError
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_BYTES, MAX_SITE_FILES, WORKER_BYTES, WORKER_FILES
from gateway.site.globs import tree_matcher
from gateway.site.keys import artifact_prefix
from gateway.site.lookup import candidates
from gateway.site.rules import RULE_FILES, Rules
from gateway.site.rules.syntax import describe_faults
from signer.grants import MAX_OBJECT_BYTES
from signer.keys import MAX_KEY_BYTES, MAX_KEY_UNITS, is_key

MAX_FILE_BYTES = 2 * 2**30
PACK_BYTES = 8 * 2**20
HOME_PAGE = "index.html"

_ANY_PREFIX = artifact_prefix("0" * 8, "0" * 64)

Fetch = Callable[[], Awaitable[bytes]]


class Extent(NamedTuple):
    """Consecutive bytes in one of a site's packs."""

    pack: str
    offset: int
    length: int
    sha256: str


class ArtifactFile(NamedTuple):
    path: str
    size: int
    sha256: str
    content_type: str
    source: str | bytes | Fetch | None = None  # a place on disk, the bytes, or how to get them
    extents: tuple[Extent, ...] = ()  # where its bytes are, in order, once it is packed
    parts: tuple[str, ...] = ()  # the SHA-256 of each pack's share, if it spans packs


class Artifact:
    def __init__(self, files: Iterable[ArtifactFile]) -> None:
        self.files = sorted(files, key=attrgetter("path"))
        self.size = sum(map(attrgetter("size"), self.files))
        self.digest = digest_of_files(self.files)

    def by_path(self) -> dict[str, ArtifactFile]:
        return {file.path: file for file in self.files}

    @property
    def source_digest(self) -> str:
        return f"sha256:{self.digest}"


def file_of(path: str, body: bytes) -> ArtifactFile:
    sha256 = hashlib.sha256(body).hexdigest()
    return ArtifactFile(path, len(body), sha256, content_type_of(path), body)


def digest_of_files(files: Iterable[ArtifactFile]) -> str:
    """Returns the digest of files in the order given. Sitegate's is by code point."""
    lines = "".join([f"{file.path}\0{file.sha256}\n" for file in files])
    return hashlib.sha256(lines.encode()).hexdigest()


def fingerprint(file: ArtifactFile) -> str:
    """Returns a short name for a file's content and path, by which a client finds what changed.

    Two files may share one. An artifact's digest then fails, and the client lists every file.
    """
    return "%.12s%08x" % (file.sha256, zlib.crc32(file.path.encode()))  # noqa: UP031


def check_path(path: str) -> None:
    if not is_key(_ANY_PREFIX + path):
        units, size = MAX_KEY_UNITS - len(_ANY_PREFIX), MAX_KEY_BYTES - len(_ANY_PREFIX)
        raise PublishError(
            Problem.BAD_FILES,
            f"{path!r} cannot be published: a path is UTF-8 of up to {units} characters and "
            f"{size} bytes, with no control character and no empty, . or .. part",
        )


def check_rules(rule_files: Mapping[str, bytes]) -> None:
    if faults := Rules(rule_files).faults:
        raise PublishError(Problem.BAD_RULES, describe_faults(faults))


def home_page_in(rule_files: Mapping[str, bytes]) -> list[str] | None:
    """Returns the files of which any one is a home page, or None if the root is a redirect."""
    rules = Rules(rule_files)
    action = rules.action("", file_exists=False)
    if rules.dependencies("").language or (action and action.is_redirect):
        return None
    targets = candidates(action.file_path) if action and action.status == 200 else []
    return [HOME_PAGE, *(target.file for target in targets)]


def with_kept_assets(
    build: Artifact, before: Iterable[ArtifactFile], globs: Sequence[str]
) -> Artifact:
    """Adds the matching files of `before` that the build lacks.

    `before` must hold nothing older than the last build, or that would be kept for ever.
    """
    matches = tree_matcher(globs)
    taken = {*RULE_FILES, *(file.path for file in build.files)}
    kept = (file for file in before if file.path not in taken and matches(file.path))
    return checked_artifact([*kept], build.files)


def _check_totals(files: int, size: int) -> None:
    if files > MAX_SITE_FILES:
        raise PublishError(Problem.SITE_TOO_LARGE, f"The site has over {MAX_SITE_FILES:,} files")
    if size > MAX_SITE_BYTES:
        message = f"The site is over {MAX_SITE_BYTES // 2**30} GiB"
        raise PublishError(Problem.SITE_TOO_LARGE, message)


class SiteSize:
    """Holds a growing site to the limits, so that the refusal comes at the first file too many."""

    def __init__(self) -> None:
        self.files = 0
        self.size = 0

    def add(self, path: str, size: int) -> None:
        check_path(path)
        if size > MAX_FILE_BYTES:
            message = f"{path!r} is over the {MAX_FILE_BYTES // 2**30} GiB that a file may have"
            raise PublishError(Problem.SITE_TOO_LARGE, message)
        self.files += 1
        self.size += size
        _check_totals(self.files, self.size)


def checked_artifact(
    new: Collection[ArtifactFile], stored: Iterable[ArtifactFile] = ()
) -> Artifact:
    """Returns the artifact of both lists, if it is within the limits.

    The `stored` files have each been checked before, so only their totals count.
    """
    tally = SiteSize()
    for file in new:
        tally.add(file.path, file.size)
    artifact = Artifact([*stored, *new])
    _check_totals(len(artifact.files), artifact.size)
    return artifact


def excess_for_worker(files: Collection[ArtifactFile]) -> str | None:
    """Says what keeps a Worker from serving these files, if anything does."""
    if len(files) > WORKER_FILES:
        return f"it has {len(files):,} files, and a Worker serves up to {WORKER_FILES:,}"
    if sum(file.size for file in files) > WORKER_BYTES:
        return f"it is over the {WORKER_BYTES // 2**20} MiB that a Worker serves"
    for file in files:
        if file.size > MAX_OBJECT_BYTES:
            return f"{file.path!r} is over the {MAX_OBJECT_BYTES // 2**20} MiB that a Worker serves"
    return None
