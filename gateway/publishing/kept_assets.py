"""Files of the build before, for tabs that loaded it and still ask for its chunks."""

from collections.abc import Iterator, Sequence

from gateway.publishing.artifact import Artifact, checked_artifact
from gateway.render.markdown.globs import matcher
from gateway.site.rules import RULE_FILES

MAX_GLOBS = 16
MAX_GLOB_LENGTH = 200


def with_kept_assets(build: Artifact, before: Artifact, globs: Sequence[str]) -> Artifact:
    """`before` must hold nothing older than the last build, or it would be kept for ever."""
    matches = matcher(pattern for glob in globs for pattern in _as_in_gitignore(glob))
    taken = {*RULE_FILES, *(file.path for file in build.files)}
    kept = (file for file in before.files if file.path not in taken and matches(file.path))
    return checked_artifact([*build.files, *kept])


def _as_in_gitignore(glob: str) -> Iterator[str]:
    """A name matches in any folder, and a folder stands for all that it holds."""
    glob = glob.rstrip("/")
    pattern = glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}"
    yield from (pattern, f"{pattern}/**")
