"""Finds and checks a folder's rule files, before anything is uploaded."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.client.output import note, printable
from gateway.client.project import folders_above
from gateway.client.walk import Folder
from gateway.errors import Problem, PublishError
from gateway.site.globs import loosely
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES, Rules
from gateway.site.rules.patterns import decoded, split_url
from gateway.site.rules.syntax import (
    HEADERS,
    NETLIFY_TOML,
    REDIRECTS,
    RESTRICTS_ACCESS,
    Fault,
    Source,
    describe_faults,
)

_VERCEL_JSON = "vercel.json"
_FORCED_FOR_ALL = re.compile(r"(\S+)\s+[^\s=]+(?:\?\S*)?\s+[0-9]{3}!(?:\s+#.*)?")


def prepare_rules(folder: Folder, path: Path, *, skip_unsupported: bool) -> None:
    """Refuses the folder, or leaves it with rule files that the server will accept.

    The rules of a `netlify.toml` are moved to the end of the other two files, and the rest of it,
    which may hold a build's secrets, is not uploaded.
    """
    for name in folder.files.keys() - RULE_FILES:
        if name.lower() in RULE_FILES:
            message = f"{name!r} would be served, and not applied: rename it to {name.lower()}"
            raise PublishError(Problem.BAD_RULES, message)
    files = {name: folder.read(name, MAX_FILE_BYTES + 1) for name in RULE_FILES}
    if NETLIFY_TOML not in folder.files:
        files[NETLIFY_TOML] = _project_config(path)
    rules = Rules(files)
    _refuse(_with_hidden_files(rules.faults, files, folder), skip_unsupported)
    for warning in rules.warnings:
        _warn(warning)
    for fault in rules.faults:
        note(printable(f"Skipped {fault}"))
    if any((place / _VERCEL_JSON).is_file() for place in (path, *folders_above(path))):
        _warn(f"{_VERCEL_JSON} is not applied; write its rules in {REDIRECTS} and {HEADERS}")

    folder.files.pop(NETLIFY_TOML, None)
    if rules.faults or files[NETLIFY_TOML]:
        source, skipped = Source(files), {fault.place for fault in rules.faults}
        for name in (REDIRECTS, HEADERS):
            kept = [text + b"\n" for place, text in source.lines(name) if place not in skipped]
            if kept or name in folder.files:
                folder.substitute(name, b"".join(kept))


def _with_hidden_files(faults: list[Fault], files: dict[str, bytes], folder: Folder) -> list[Fault]:
    """Makes the fault of a forced rule unskippable if the folder has a file under its path."""
    if not faults:
        return faults
    lines = dict(Source(files).lines(REDIRECTS))
    paths = sorted(folder.files.keys() - RULE_FILES)
    checked = []
    for fault in faults:
        line = lines.get(fault.place, b"").decode(errors="replace").strip()
        if forced := _FORCED_FOR_ALL.fullmatch(line):
            pattern = split_url(forced[1])[1].removeprefix("/")
            start = decoded(re.split("[*:]", pattern)[0])
            first = bisect_left(paths, start)
            if first < len(paths) and paths[first].startswith(start):
                fault = Fault(fault.place, f"{fault.reason}; it hides {paths[first]}")
        checked.append(fault)
    return checked


def _refuse(faults: list[Fault], skip_unsupported: bool) -> None:
    required = [fault for fault in faults if not fault.skippable]
    if skip_unsupported and required:
        advice = "--skip-unsupported-rules never skips an unreadable file or an access restriction."
        raise PublishError(Problem.BAD_RULES, f"{describe_faults(required)}\n{advice}")
    if faults and not skip_unsupported:
        advice = "" if required else "\n--skip-unsupported-rules publishes without these lines."
        raise PublishError(Problem.BAD_RULES, describe_faults(faults) + advice)


class _Config(NamedTuple):
    """A `netlify.toml`."""

    body: bytes
    base: str
    publish: str

    def publishes(self, folder: Path, roots: Iterable[Path]) -> bool:
        """Returns whether it names `folder`, from `base` or, as older files do, from a root."""
        places = (root / start / self.publish for root in roots for start in (self.base, ""))
        return loosely(str(folder.resolve())) in (loosely(str(each.resolve())) for each in places)

    def may_publish(self, folder: Path, root: Path) -> bool:
        """Returns whether it names no build that exists, and `folder` is where one would be."""
        if not self.publish:
            return root / self.base in folders_above(folder)
        named = root / self.base / self.publish
        return not named.exists() and named.parent in folders_above(folder)


def _project_config(folder: Path) -> bytes:
    """Returns the nearest `netlify.toml` above `folder` that publishes it, if there is one."""
    for parent in folders_above(folder):
        if not (file := parent / NETLIFY_TOML).exists():
            continue
        # A package's file in a monorepo counts from the repository's root.
        if (config := _read_config(file)).publishes(folder, [parent, *folders_above(parent)]):
            return config.body
        source = Source({NETLIFY_TOML: config.body})
        lines = [text.decode() for name in (REDIRECTS, HEADERS) for _, text in source.lines(name)]
        if config.may_publish(folder, parent) and any(map(RESTRICTS_ACCESS.search, lines)):
            raise PublishError(
                Problem.BAD_RULES,
                f"{file} restricts access, but names no folder that exists: set build.publish, "
                f"or give {folder} a {NETLIFY_TOML} of its own",
            )
        if lines:
            _warn(f"{file} is not applied, since its build.publish is not {folder}")
    # With `publish = "../dist"`, the file is not above the folder.
    with suppress(PublishError):
        if (config := _read_config(Path(NETLIFY_TOML))).publishes(folder, [Path()]):
            return config.body
    return b""


def _read_config(file: Path) -> _Config:
    try:
        config = tomllib.loads((body := file.read_bytes()).decode("utf-8-sig"))
        build = config.get("build", {}) | config.get("context", {}).get("production", {})
        paths = (build.get(name, "").replace("\\", "/") for name in ("base", "publish"))
        return _Config(body, *(re.sub("^/+", "./", path) for path in paths))
    except (OSError, ValueError, RecursionError, TypeError, AttributeError) as error:
        reason = f"{file} may have this folder's rules, but cannot be read: {error}"
        raise PublishError(Problem.BAD_RULES, reason) from None


def _warn(text: str) -> None:
    note(printable(f"warning: {text}"))
