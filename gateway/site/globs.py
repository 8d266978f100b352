"""Patterns with `*`, `?` and `**`, matched without exponential backtracking."""

import re
import unicodedata
from collections.abc import Callable, Iterable

_STAR = "[^/]*?"
WILDCARDS = {"*": _STAR, "?": "[^/]"}


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Returns a test of whether any of the globs matches a whole path."""
    pattern = re.compile("|".join(translate(glob, _characters) for glob in globs) or "(?!)")
    return lambda path: pattern.fullmatch(f"{path}/") is not None


def name_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Returns a `matcher` in which a glob without a slash matches a name in any folder."""
    return matcher(map(_from_root, globs))


def tree_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Returns a `name_matcher` in which a folder also stands for all that it holds."""
    return matcher(_from_root(glob) + below for glob in globs for below in ("", "/**"))


def loosely(text: str) -> str:
    """Returns a glob or a path in a form that ignores letter case and full-width letters."""
    return unicodedata.normalize("NFKC", text).lower()


def translate(glob: str, characters: Callable[[str], Iterable[str]]) -> str:
    """Returns a regular expression for a path that has a slash after every segment.

    `characters` gives the expression for each character of a segment, wildcards included.
    """
    runs = [""]
    for segment in (f"{glob}/*" if glob.rpartition("/")[2] == "**" else glob).split("/"):
        if segment == "**":
            runs.append("")
        else:
            between_stars = "".join(characters(segment)).split(_STAR)
            runs[-1] += f"(?>{_with_gaps(between_stars, gap=_STAR)}/)"
    return _with_gaps(runs, gap="(?:[^/]*+/)*?")


def _characters(segment: str) -> Iterable[str]:
    return (WILDCARDS.get(character) or re.escape(character) for character in segment)


def _from_root(glob: str) -> str:
    glob = glob.rstrip("/")
    return glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}"


def _with_gaps(runs: list[str], gap: str) -> str:
    """Joins runs. One between two gaps is best matched at its first chance, and never again."""
    first, *rest = runs
    middle = "".join(f"(?>{gap}{run})" for run in rest[:-1])
    return first + middle + (gap + rest[-1] if rest else "")
