"""An artifact: a set of files, named by a digest of all of them."""

import hashlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gateway.errors import Problem, PublishError
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_BYTES, MAX_SITE_FILES
from gateway.site.globs import tree_matcher
from gateway.site.keys import artifact_prefix
from gateway.site.lookup import candidates
from gateway.site.rules import RULE_FILES, Rules
from gateway.site.rules.syntax import describe_faults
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
    source: str | bytes | Fetch | None = None  # A place on disk, the bytes, or how to get them.
    extents: tuple[Extent, ...] = ()  # Once the file is packed, these hold its bytes in order.
    parts: tuple[str, ...] = ()  # A file that spans packs has the SHA-256 of each pack's share.


class Artifact:
    def __init__(self, files: Iterable[ArtifactFile]) -> None:
        self.files = sorted(files, key=lambda file: file.path)
        self.size = sum(file.size for file in self.files)
        self.digest = artifact_digest({file.path: file.sha256 for file in self.files})

    def by_path(self) -> dict[str, ArtifactFile]:
        return {file.path: file for file in self.files}

    @property
    def source_digest(self) -> str:
        return f"sha256:{self.digest}"


def file_of(path: str, body: bytes) -> ArtifactFile:
    sha256 = hashlib.sha256(body).hexdigest()
    return ArtifactFile(path, len(body), sha256, content_type_of(path), body)


def artifact_digest(sha256_by_path: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(sha256_by_path):
        digest.update(f"{path}\0{sha256_by_path[path]}\n".encode())
    return digest.hexdigest()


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
    """The files of which any one gives a site a home page, or None if its root is a redirect."""
    rules = Rules(rule_files)
    action = rules.action("", file_exists=False)
    if rules.dependencies("").language or (action and action.is_redirect):
        return None
    targets = candidates(action.file_path) if action and action.status == 200 else []
    return [HOME_PAGE, *(target.file for target in targets)]


def with_kept_assets(build: Artifact, before: Artifact, globs: Sequence[str]) -> Artifact:
    """`before` must hold nothing older than the last build, or it would be kept for ever."""
    matches = tree_matcher(globs)
    taken = {*RULE_FILES, *(file.path for file in build.files)}
    kept = (file for file in before.files if file.path not in taken and matches(file.path))
    return checked_artifact([*build.files, *kept])


class SiteSize:
    """Holds a growing site to the limits, so that the refusal comes at the first file too many."""

    def __init__(self) -> None:
        self.files = 0
        self.size = 0

    def add(self, path: str, size: int) -> None:
        check_path(path)
        self.files += 1
        self.size += size
        if size > MAX_FILE_BYTES:
            reason = f"{path!r} is over the {MAX_FILE_BYTES // 2**30} GiB that a file may have"
        elif self.files > MAX_SITE_FILES:
            reason = f"The site has over {MAX_SITE_FILES:,} files"
        elif self.size > MAX_SITE_BYTES:
            reason = f"The site is over {MAX_SITE_BYTES // 2**30} GiB"
        else:
            return
        raise PublishError(Problem.SITE_TOO_LARGE, reason)


def checked_artifact(files: Collection[ArtifactFile]) -> Artifact:
    tally = SiteSize()
    for file in files:
        tally.add(file.path, file.size)
    return Artifact(files)
