"""Which files of a version can answer a request path. Paths are decoded, and start at the root."""

import re
import unicodedata
from collections.abc import Set
from typing import NamedTuple

from gateway.site.rules import RULE_FILES
from signer.keys import MAX_KEY_UNITS

NOT_FOUND_PAGE = "404.html"

_FOLDER_PAGE = "index.html"
_MAX_NOT_FOUND_DEPTH = 8  # In a flat version, each folder costs a read of the store.


class FileCandidate(NamedTuple):
    file: str
    home: str  # the path at which it is served, to which any other redirects


def collapsed(path: str) -> str:
    """Drops empty and `.` segments. A `..` stays, and so matches no file and no rule."""
    if len(path) > MAX_KEY_UNITS and _has_too_many_marks(path):
        return ".."
    if "//" not in path and "/." not in path and not path.startswith(("/", ".")):
        return path
    *folders, name = path.split("/")
    kept = [folder for folder in folders if folder not in ("", ".")]
    return "/".join([*kept, "" if name == "." else name])


def _has_too_many_marks(path: str) -> bool:
    """Whether it has more accents than any file's name. Normalizing them takes quadratic time."""
    categories = () if path.isascii() else map(unicodedata.category, path)
    return sum(category[0] == "M" for category in categories) > MAX_KEY_UNITS


def candidates(path: str) -> list[FileCandidate]:
    """Returns the files that `path` can lead to, in order."""
    pairs = candidate_pairs(collapsed(path))
    return [FileCandidate(file, home) for file, home in pairs if file not in RULE_FILES]


def addresses_of(file: str) -> tuple[str, ...]:
    """Returns the paths at which a file can be served."""
    if file.rpartition("/")[2] == _FOLDER_PAGE:
        return file, file.removesuffix(".html"), file.removesuffix(_FOLDER_PAGE)
    return (file, file.removesuffix(".html")) if file.endswith(".html") else (file,)


def candidate_pairs(path: str) -> tuple[tuple[str, str], ...]:
    """Returns the fields of each `FileCandidate` for a collapsed path, which is cheaper."""
    pairs = _pairs(path, path)
    if path.isascii() or (composed := unicodedata.normalize("NFC", path)) == path:
        return pairs
    return pairs + _pairs(composed, path)


def _pairs(spelling: str, path: str) -> tuple[tuple[str, str], ...]:
    """Pairs files with their homes. For relative links, only a folder's page ends in a slash."""
    if not path:
        return ((_FOLDER_PAGE, path),)
    if path[-1] == "/":
        return (spelling + _FOLDER_PAGE, path), (spelling[:-1] + ".html", path[:-1])
    file, page = (spelling, path), (spelling + ".html", path)
    folder = f"{spelling}/{_FOLDER_PAGE}", path + "/"
    return (file, folder, page) if path.rfind(".") > path.rfind("/") else (folder, file, page)


def corrected(home: str, file: str) -> str:
    """Returns `home` in the letter case of `file`, which was found without regard to case."""
    if home.endswith("/") or not home:
        return file.removesuffix(_FOLDER_PAGE)
    return file if home.lower().endswith(".html") else file.removesuffix(".html")


def not_found_pages(path: str) -> list[str]:
    """Returns the pages that may explain a miss, the nearest first."""
    pages, folder = [NOT_FOUND_PAGE], ""
    for name in path.split("/", _MAX_NOT_FOUND_DEPTH)[:-1]:
        folder = f"{folder}{name}/"
        pages.append(folder + NOT_FOUND_PAGE)
    return pages[::-1]


_CODE = r"(?:[cm]?js|css|wasm|woff2?|[ot]tf|eot)"
_IN_IMMUTABLE_FOLDER = re.compile(rf"(?:.*/)?(?:_next/static|_app/immutable|_nuxt)/.*\.{_CODE}")
# Bundlers end a name with eight or more hex digits, or with eight characters of base64. Without a
# stem before them, eight small letters are a word.
_HASHED_NAME = re.compile(
    r"(?P<stem>.*?[-._~]|(?![a-z]{8}\.))(?:[0-9a-f]{8,}|[-\w]{8})"
    rf"(?P<ending>(?:\.(?:chunk|bundle|min|module|entry|esm|async|lazy|lean))*\.{_CODE})",
    re.ASCII,
)
_IS_CODE = re.compile(rf"\.{_CODE}\Z")


def is_code(path: str) -> bool:
    """Whether it names a script, a style sheet, a font or a wasm file."""
    return _IS_CODE.search(path) is not None


def replaced_assets(old: Set[str], new: Set[str]) -> list[str]:
    """Returns the files of code that a new build has replaced, which open tabs may still ask for.

    A file is replaced if the build drops it and adds a namesake with another hash, or if it lay in
    a framework's folder for hashed files. Any other may have been removed because it is private.
    """
    added = set(map(_without_hash, filter(is_code, new - old))) - {None}
    return sorted(
        path
        for path in filter(is_code, old - new)
        if _without_hash(path) in added or _IN_IMMUTABLE_FOLDER.fullmatch(path)
    )


def _without_hash(path: str) -> tuple[str, str, str] | None:
    folder, _, name = path.rpartition("/")
    match = _HASHED_NAME.fullmatch(name)
    return (folder, match["stem"], match["ending"]) if match else None
