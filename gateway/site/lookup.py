"""Which files of a version can answer a request path. Paths are decoded, and start at the root."""

import re
import unicodedata
from typing import NamedTuple

from gateway.site.content_types import content_type_of, is_page_part
from gateway.site.rules import RULE_FILES
from signer.keys import MAX_KEY_UNITS

NOT_FOUND_PAGE = "404.html"

_FOLDER_PAGE = "index.html"
_MAX_NOT_FOUND_DEPTH = 8  # In a flat version, each folder costs a read of the store.


class Candidate(NamedTuple):
    file: str
    home: str  # This is the path at which the file is served. Any other path redirects to it.


def collapsed(path: str) -> str:
    """Without empty and `.` segments. A `..` stays, and so matches no file and no rule."""
    if len(path) > MAX_KEY_UNITS and _has_too_many_marks(path):
        return ".."
    if "//" not in path and "/." not in path and not path.startswith(("/", ".")):
        return path
    *folders, name = path.split("/")
    kept = [folder for folder in folders if folder not in ("", ".")]
    return "/".join([*kept, "" if name == "." else name])


def _has_too_many_marks(path: str) -> bool:
    """No file's name has so many accents, and normalizing a run of them takes quadratic time."""
    categories = () if path.isascii() else map(unicodedata.category, path)
    return sum(category[0] == "M" for category in categories) > MAX_KEY_UNITS


def candidates(path: str) -> list[Candidate]:
    """The files that `path` can lead to, in order."""
    pairs = candidate_pairs(collapsed(path))
    return [Candidate(file, home) for file, home in pairs if file not in RULE_FILES]


def addresses_of(file: str) -> tuple[str, ...]:
    """The paths at which a file can be served."""
    if file.rpartition("/")[2] == _FOLDER_PAGE:
        return file, file.removesuffix(".html"), file.removesuffix(_FOLDER_PAGE)
    return (file, file.removesuffix(".html")) if file.endswith(".html") else (file,)


def candidate_pairs(path: str) -> tuple[tuple[str, str], ...]:
    """The fields of each `Candidate` for a collapsed path, without the cost of making one."""
    pairs = _pairs(path, path)
    if path.isascii() or (composed := unicodedata.normalize("NFC", path)) == path:
        return pairs
    return pairs + _pairs(composed, path)


def _pairs(spelling: str, path: str) -> tuple[tuple[str, str], ...]:
    """A folder's page needs the final slash and any other must not have it, for relative links."""
    if not path:
        return ((_FOLDER_PAGE, path),)
    if path[-1] == "/":
        return (spelling + _FOLDER_PAGE, path), (spelling[:-1] + ".html", path[:-1])
    file, page = (spelling, path), (spelling + ".html", path)
    folder = f"{spelling}/{_FOLDER_PAGE}", path + "/"
    return (file, folder, page) if path.rfind(".") > path.rfind("/") else (folder, file, page)


def corrected(home: str, file: str) -> str:
    """`home` in the letter case of `file`, which was found for it without regard to case."""
    if home.endswith("/") or not home:
        return file.removesuffix(_FOLDER_PAGE)
    return file if home.lower().endswith(".html") else file.removesuffix(".html")


def not_found_pages(path: str) -> list[str]:
    """The pages that may explain a miss, the nearest first."""
    pages, folder = [NOT_FOUND_PAGE], ""
    for name in path.split("/", _MAX_NOT_FOUND_DEPTH)[:-1]:
        folder = f"{folder}{name}/"
        pages.append(folder + NOT_FOUND_PAGE)
    return pages[::-1]


_CODE = (".js", ".mjs", ".cjs", ".css", ".wasm", ".woff", ".woff2", ".ttf", ".otf", ".eot")
_QUALIFIERS = re.compile(r"(\.(chunk|bundle|min|module|entry|esm|async|lazy|lean))*\.\w+\Z")
_HEX_HASH = re.compile(r"(?:\A|[-._~])([0-9a-f]{8,})\Z")
_SHORT_HASH = re.compile(r"(\A|[-.])([-\w]{8})(?:_\w{4,7})?\Z", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{3,}+|[-_])*+[0-9]*")
_BUILD_FOLDER = re.compile(r"(?:\A|/)(?:_next/static|_app/immutable)/")
_ATTACHMENT = re.compile(r"assets/[0-9a-f]{16}\.\w+")


def is_hashed_asset(path: str) -> bool:
    """Whether it is a script, style, font, image or wasm file that a bundler named by a hash.

    Such a file outlives its removal for a day. An image may have been removed because it is
    private, so a name that a person or a camera could have given it does not count. Neither does
    the name that a note's attachment gets, since the note may have been made private.
    """
    if len(path) > MAX_KEY_UNITS:  # No file has such a name, and the searches below would be slow.
        return False
    if not is_page_part(content_type_of(path)) or _ATTACHMENT.fullmatch(path):
        return False
    if _BUILD_FOLDER.search(path):
        return True
    stem, is_code = _QUALIFIERS.sub("", path.rpartition("/")[2]), path.endswith(_CODE)
    if match := _HEX_HASH.search(stem):
        return is_code or not (match[1].isdigit() or _UUID.search(stem))
    if not (match := _SHORT_HASH.search(stem)) or _WORDS.fullmatch(match[2]):
        return False
    has_both_cases = match[2] not in (match[2].lower(), match[2].upper())
    return is_code or (has_both_cases and bool(match[1]))
