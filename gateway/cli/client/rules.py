"""Getting a folder's rule files ready to be published, before anything is uploaded."""

import re
import tomllib
from bisect import bisect_left
from pathlib import Path

from gateway.cli.output import note, printable
from gateway.errors import Problem, PublishError
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES, Rules
from gateway.site.rules.patterns import decoded, split_url
from gateway.site.rules.syntax import (
    HEADERS,
    NETLIFY_TOML,
    REDIRECTS,
    Fault,
    Source,
    describe_faults,
)
from gateway.site_folder import Folder

_VERCEL_JSON = "vercel.json"
_FORCED_FOR_ALL = re.compile(r"(\S+)\s+[^\s=]+(?:\?\S*)?\s+[0-9]{3}!(?:\s+#.*)?")


def prepare_rules(folder: Folder, path: Path, *, skip_unsupported: bool) -> None:
    """Refuse the folder, or leave it with rule files that the server will accept.

    The rules of a `netlify.toml` are moved to the end of the other two files, and the rest of it,
    which may hold a build's secrets, is not uploaded.
    """
    files = {name: folder.start_of(name, MAX_FILE_BYTES + 1) for name in RULE_FILES}
    if NETLIFY_TOML not in folder.files:
        files[NETLIFY_TOML] = _project_config(path)
    rules = Rules(files)
    _refuse(_with_hidden_files(rules.faults, files, folder), skip_unsupported)
    for warning in rules.warnings:
        _warn(warning)
    for fault in rules.faults:
        note(printable(f"Skipped {fault}"))
    if _VERCEL_JSON in folder.files or Path(_VERCEL_JSON).is_file():
        _warn(f"{_VERCEL_JSON} is not applied; write its rules in {REDIRECTS} and {HEADERS}")

    folder.files.pop(NETLIFY_TOML, None)
    if rules.faults or files[NETLIFY_TOML]:
        source, skipped = Source(files), {fault.place for fault in rules.faults}
        for name in (REDIRECTS, HEADERS):
            kept = [text + b"\n" for place, text in source.lines(name) if place not in skipped]
            if kept or name in folder.files:
                folder.substitute(name, b"".join(kept))


def _with_hidden_files(faults: list[Fault], files: dict[str, bytes], folder: Folder) -> list[Fault]:
    """A forced rule for all visitors restricts access if the folder has a file under its path."""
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
            first = next(iter(paths[(place := bisect_left(paths, start)) : place + 1]), None)
            if first and first.startswith(start):
                fault = Fault(fault.place, f"{fault.reason}; it hides {first}")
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


def _project_config(folder: Path) -> bytes:
    """The current directory's `netlify.toml`, if it says that `folder` is what it publishes."""
    if not (file := Path(NETLIFY_TOML)).is_file():
        return b""
    body = file.read_bytes()
    try:
        config = tomllib.loads(body.decode("utf-8-sig"))
    except ValueError as error:
        _warn(f"./{NETLIFY_TOML} is not applied, since it is not TOML in UTF-8: {error}")
        return b""
    match config:
        case {"build": {"publish": str(publish)} as build}:
            # Netlify counts `publish` from `base` now, and older files count it from the root.
            bases = (Path(str(build.get("base", "")).lstrip("/")), Path())
            if folder.resolve() in ((base / publish.lstrip("/")).resolve() for base in bases):
                return body
    if "redirects" in config or "headers" in config:
        _warn(f"./{NETLIFY_TOML} is not applied, since its build.publish is not {folder}")
    return b""


def _warn(text: str) -> None:
    note(printable(f"warning: {text}"))
