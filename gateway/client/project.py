"""What a folder's surroundings say about it: its project, its commit, and where its build is."""

import hashlib
import os
import re
import shlex
import stat
import subprocess
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from gateway.errors import CommandError
from gateway.site.artifact import HOME_PAGE
from gateway.site.contract import COMMIT

# Set by GitHub Actions, GitLab, CircleCI, Bitbucket, Azure Pipelines and Jenkins.
_COMMIT_VARIABLES = (
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "CIRCLE_SHA1",
    "BITBUCKET_COMMIT",
    "BUILD_SOURCEVERSION",
    "GIT_COMMIT",
)
# The host and the path in an https URL, an ssh URL, and git's `user@host:path`.
_REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/:]*)(?::\d+(?=/))?[:/]+(.*?)(?:\.git)?/*")

_BUILD_FOLDERS = (
    *("dist", "dist/*/browser", "build", "out", ".output/public", "_site", "site"),
    *("_build/html", "docs/_build/html", "book", "public"),
)
# The names that mark a generator's root. Where there are two, it has both.
_GENERATORS = {
    **{f"hugo.{form}": "Hugo" for form in ("toml", "yaml", "yml", "json")},
    **{f"config.{form} content": "Hugo" for form in ("toml", "yaml", "yml")},
    **dict.fromkeys(("config/_default", "archetypes content"), "Hugo"),
    **dict.fromkeys(("_config.yml", "_config.yaml", "_config.toml", "_posts"), "Jekyll"),
    **dict.fromkeys(("dendron.yml", "root.schema.yml"), "Dendron"),
    **dict.fromkeys(("quartz.config.ts", "quartz.config.yaml"), "Quartz"),
}
# Other publishers' settings, and what in them keeps some notes private.
_PUBLISH_FILTERS = {
    ".obsidian/publish.json": rb'"(?:in|ex)cluded"\s*:\s*\[\s*"',
    **dict.fromkeys(("mkdocs.yml", "mkdocs.yaml"), rb"(?m)^[^#\w\n]*(?:draft|exclude)_docs *:"),
}
_PROJECT_FILES = ("package.json", "hugo.toml", "mkdocs.yml", "Gemfile", "pyproject.toml")


def folders_above(folder: Path) -> dict[Path, str]:
    """Returns the folders that may hold a folder's settings, each with the path down from it.

    The nearest comes first. They end at a repository's root, or below a folder such as /tmp in
    which other users leave files. A link has both the folders above it and those above its target.
    """
    found = {}
    for place in (Path(os.path.abspath(folder)), folder.resolve()):  # noqa: PTH100
        for parent in filter(Path.is_dir, place.parents):
            if parent.stat().st_mode & stat.S_ISVTX:
                break
            found[parent] = f"{place.relative_to(parent)}/"
            if (parent / ".git").exists():
                break
    return found


def commit_of(folder: Path, given: str | None) -> str | None:
    """Returns the commit that was given, or else the CI job's, or else the checkout's."""
    if given is None:
        found = filter(re.compile(COMMIT).fullmatch, map(_variable, _COMMIT_VARIABLES))
        return next(found, None) or _git(folder, "rev-parse", "--verify", "HEAD")
    if not re.fullmatch(COMMIT, given):
        raise CommandError(f"--commit takes a commit's id of up to 64 characters, not {given!r}")
    return given


def project_of(folder: Path) -> str:
    """Returns a digest of the repository and the place in it, or else of the path.

    So a laptop and a CI job agree, and neither a path nor a URL's password leaves the machine.
    """
    path = os.path.abspath(folder)  # noqa: PTH100, because a link may lead elsewhere each time.
    if remote := _git(folder, "remote", "get-url", "origin"):
        path = _git(folder, "rev-parse", "--show-prefix") or "."
    elif remote := _repository_of_job():
        path = os.path.relpath(
            path, _variable("GITHUB_WORKSPACE") or _variable("CI_PROJECT_DIR") or "."
        )
    if parts := _REMOTE.fullmatch(remote or ""):
        remote = f"{parts[1]}/{parts[2]}".lower()
    return hashlib.sha256(os.fsencode(f"{remote}\0{path.rstrip('/')}")).hexdigest()


def git_excludes(top: Path) -> list[Path]:
    """Returns the ignore lists that git keeps outside a checkout: its own, and then the user's."""
    own = _git(top, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    default = Path(_variable("XDG_CONFIG_HOME") or f"{_variable('HOME')}/.config", "git/ignore")
    return [top / own, top / (_git(top, "config", "--path", "core.excludesFile") or default)]


def refuse_project_root(folder: Path) -> None:
    """Fails if the folder is a project and not its build, since its sources would be public."""
    has_home = (folder / HOME_PAGE).is_file()
    marker = next((name for name in _PROJECT_FILES if (folder / name).is_file()), None)
    # A bundler's project has an index.html of its own, from which the build's is made.
    names = ("dist", "build", "out") if has_home else _BUILD_FOLDERS
    build = next(
        (page.parent for name in names for page in folder.glob(f"{name}/{HOME_PAGE}")), None
    )
    if build and (marker or not has_home):
        advice = f"Publish its build, with `sitegate publish {shlex.quote(str(build))}`"
    elif marker and not has_home:
        advice = f"It has a {marker} and no {HOME_PAGE}: build it, and publish the result"
    elif marker and any(folder.glob("vite.config.*")):
        advice = "It has Vite's configuration: build it, and publish the result"
    else:
        return
    raise CommandError(
        f"{str(folder)!r} looks like a project, whose sources would be public. {advice}. "
        "--allow-no-index publishes it as it is"
    )


def refuse_generator_source(vault: Path, notes: Iterable[str]) -> None:
    """Fails if any note belongs to a generator, whose own privacy rules would be ignored."""
    inside = {vault / folder for note in notes for folder in Path(note).parents}
    for folder in (*sorted(inside), *folders_above(vault)):
        for sign, generator in _GENERATORS.items():
            if all((folder / name).exists() for name in sign.split()):
                raise CommandError(
                    f"{str(folder / sign.split()[0])!r} belongs to a {generator} site, whose "
                    "syntax and privacy rules Sitegate does not follow. Publish the folder that "
                    f"{generator} builds, or add --all-notes to render the notes anyway"
                )


def refuse_publish_filters(vault: Path) -> None:
    """Fails if Obsidian Publish or MkDocs is told to keep some of a vault's notes private."""
    for folder, name in product((vault, *folders_above(vault)), _PUBLISH_FILTERS):
        file = folder / name
        if file.is_file() and re.search(_PUBLISH_FILTERS[name], file.read_bytes()):
            raise CommandError(
                f"{str(file)!r} includes or excludes notes, which Sitegate does not follow. "
                "Leave the private ones out with --exclude or .sitegateignore, and add --all-notes"
            )


def _repository_of_job() -> str:
    """Returns a CI job's repository. A job that only downloads a build has no checkout."""
    if repository := _variable("GITHUB_REPOSITORY"):
        return f"{_variable('GITHUB_SERVER_URL')}/{repository}"
    return _variable("CI_PROJECT_URL")


def _variable(name: str) -> str:
    return os.environ.get(name, "")


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True)
    except OSError:
        return None
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else None
