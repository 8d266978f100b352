"""Patterns with `*`, `?` and `**`, matched without exponential backtracking."""

import re
from collections.abc import Callable, Iterable


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Each glob must match a whole path."""
    # With a slash after every segment, the last is like the others.
    pattern = re.compile("|".join(map(_path, globs)) or "(?!)")
    return lambda path: pattern.fullmatch(f"{path}/") is not None


def name_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """As in a .gitignore, a glob without a slash matches a name in any folder."""
    return matcher(map(_from_root, globs))


def tree_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Like `name_matcher`, but a folder also stands for all that it holds."""
    return matcher(_from_root(glob) + below for glob in globs for below in ("", "/**"))


def _from_root(glob: str) -> str:
    glob = glob.rstrip("/")
    return glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}"


def _path(glob: str) -> str:
    runs = [""]
    for segment in (f"{glob}/*" if glob.rpartition("/")[2] == "**" else glob).split("/"):
        if segment == "**":
            runs.append("")
        else:
            runs[-1] += _segment(segment)
    return _with_gaps(runs, gap="(?:[^/]*+/)*?")


def _segment(glob: str) -> str:
    runs = ["[^/]".join(map(re.escape, run.split("?"))) for run in glob.split("*")]
    return f"(?>{_with_gaps(runs, gap='[^/]*?')}/)"


def _with_gaps(runs: list[str], gap: str) -> str:
    """A run between two gaps is best matched at its first chance, so it is never tried again."""
    first, *rest = runs
    middle = "".join(f"(?>{gap}{run})" for run in rest[:-1])
    return first + middle + (gap + rest[-1] if rest else "")
