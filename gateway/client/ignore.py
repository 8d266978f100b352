"""What `--exclude` and the ignore lists leave out of a folder. A list has git's syntax."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from unicodedata import normalize

from gateway.client.project import folders_above, git_excludes
from gateway.client.reading import read_text
from gateway.site import globs
from gateway.site.rules import RULE_FILES

_OWN_LIST, _GIT_LIST = ".sitegateignore", ".gitignore"
# Where two lists disagree, the one that is named first decides.
_LISTS = (_OWN_LIST, ".assetsignore", ".surgeignore", _GIT_LIST)

_FOLDER = "\0"  # Follows a folder's path, since no name can have it.
_LINE = re.compile(r"(?!#| *$)(!?+)((?:\\.|[^\\])+?)(/?) *")
_CHARACTER = re.compile(r"\[([!^]?+)((?:\[:\w+:]|\\.|.)(?>\[:\w+:]|\\.|[^]])*+)]|\*\*+|\\?.")
_RANGE = re.compile(r"\[:(\w+):]|\\?(.)(?:-\\?(.))?")
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class IgnoreList:
    """The patterns of one file. They ignore letter case, unless they start with `!`."""

    def __init__(self, file: Path) -> None:
        self._ignores: dict[str, bool] = {}  # By the name of each line's group.
        names: list[str] = []
        paths: list[str] = []
        for number, line in enumerate(normalize("NFC", read_text(file)).split("\n")):
            if not (found := _LINE.fullmatch(line)):
                continue
            negation, glob, slash = found.groups()
            pattern = globs.translate(_CHARACTER.sub(_tidied, glob).removeprefix("/"), _characters)
            flags, group = "" if negation else "i", f"line{number:09}"
            pattern = f"(?{flags}:{pattern}){_FOLDER}{'' if slash else '?'}(?P<{group}>)"
            (paths if "/" in glob else names).append(pattern)
            self._ignores[group] = not negation
        # The last line that matches decides, so it is tried first.
        self._names, self._paths = (re.compile("|".join(each[::-1])) for each in (names, paths))

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """Returns None if no line matches. The folders above `path` are not looked at."""
        path, end = normalize("NFC", path), f"/{_FOLDER}" if is_folder else "/"
        by_name = self._names.fullmatch(path.rpartition("/")[2] + end)
        by_path = self._paths.fullmatch(path + end)
        if not (by_name or by_path):
            return None
        return self._ignores[max(str(each.lastgroup) for each in (by_name, by_path) if each)]


def _tidied(found: re.Match[str]) -> str:
    r"""Reads `***` as `**` and `\/` as `/`. A slash in a set, as in `[^/]`, ends no segment."""
    return found[0].replace("/", _FOLDER) if found[2] else found[0][:2].replace(r"\/", "/")


def _characters(segment: str) -> Iterator[str]:
    """Yields an expression for each character, which may be escaped or a set such as `[a-z]`."""
    for found in _CHARACTER.finditer(segment):
        if found[2]:
            ranges = "".join(_range(*each) for each in _RANGE.findall(found[2]))
            yield f"(?!/)[{'^' if found[1] else ''}{ranges}]"
        else:
            yield globs.WILDCARDS.get(found[0][0]) or re.escape(found[0][-1])


def _range(name: str, first: str, last: str) -> str:
    if name:
        return _CLASSES.get(name, "/")
    return f"{re.escape(first)}-{re.escape(max(first, last))}"


class _Placed(NamedTuple):
    """An ignore list, and where it is."""

    rank: int  # Its kind's place in `_LISTS`.
    name: str
    patterns: IgnoreList
    prefix: str = ""  # From the root down to the list's folder.
    above: str = ""  # From the list's folder down to the root.


class Exclusions(NamedTuple):
    """All that leaves files out at one level of a folder."""

    globs: Callable[[str], bool] | None
    is_vault: bool
    lists: Sequence[_Placed]  # The one that decides comes first.

    @classmethod
    def around(cls, root: Path, exclude: Sequence[str], is_vault: bool) -> Self:
        """Returns those that come from outside `root`: the globs, and the lists above it."""
        above = folders_above(root)
        places = [(_OWN_LIST, folder, folder / _OWN_LIST) for folder in above]
        if is_vault:
            tops = [folder for folder in (root, *above) if (folder / ".git").exists()]
            if tops and tops[0] != root:
                places += [(_GIT_LIST, folder, folder / _GIT_LIST) for folder in above]
            places += [(_GIT_LIST, top, file) for top in tops[:1] for file in git_excludes(top)]
        lists = [
            _Placed(_LISTS.index(kind), str(file), IgnoreList(file), above=above.get(folder, ""))
            for kind, folder, file in places
            if file.is_file()
        ]
        return cls(exclusion_matcher(root, exclude) if exclude else None, is_vault, lists)

    def inside(self, folder: str, prefix: str, names: Iterable[str]) -> Self:
        """Adds the lists among a folder's `names`. A build's `.gitignore` often says `*`."""
        kinds = _LISTS if self.is_vault else _LISTS[:-1]
        added = [
            _Placed(kinds.index(kind), prefix + name, IgnoreList(Path(folder, name)), prefix)
            for name in names
            if name[0] == "." and (kind := name.lower()) in kinds
        ]
        if not added:
            return self
        return self._replace(lists=sorted([*added, *self.lists], key=lambda each: each.rank))

    def cause(self, path: str, is_folder: bool) -> str | None:
        """Returns the option or the list that leaves a path out, if any does."""
        if path in RULE_FILES and not self.is_vault:
            return None  # Builds list them so that they are not served, and they never are.
        if self.globs and self.globs(path):
            return "--exclude"
        for _, name, patterns, prefix, above in self.lists:
            if (ignores := patterns.ignores(above + path[len(prefix) :], is_folder)) is not None:
                return name if ignores else None
        return None


def exclusion_matcher(root: Path, exclude: Sequence[str]) -> Callable[[str], bool]:
    """Reads `--exclude` widely: in any letter case or width, and from the current directory too."""
    from_here = [f"/{os.path.relpath(os.path.realpath(glob), root.resolve())}" for glob in exclude]
    matches = globs.name_matcher(map(globs.loosely, [*exclude, *from_here]))
    return lambda path: matches(globs.loosely(path))
