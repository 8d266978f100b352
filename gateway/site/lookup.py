"""Which files of an artifact can answer a request path, in order."""

import unicodedata
from typing import NamedTuple

from gateway.site.rules import RULE_FILES

NOT_FOUND_PAGE = "404.html"


class Candidate(NamedTuple):
    file: str
    needs_slash: bool = False  # a folder's index: relative links work only under `folder/`


def candidates(path: str) -> list[Candidate]:
    """`path` is decoded, and relative to the site's root."""
    spellings = dict.fromkeys((path, unicodedata.normalize("NFC", path)))
    tried = (candidate for spelling in spellings for candidate in _for_spelling(spelling))
    return [candidate for candidate in tried if candidate.file not in RULE_FILES]


def _for_spelling(path: str) -> list[Candidate]:
    name = path.rpartition("/")[2]
    if not name:
        return [Candidate(f"{path}index.html")]
    file, folder = Candidate(path), Candidate(f"{path}/index.html", needs_slash=True)
    page = Candidate(f"{path}.html")
    return [file, folder, page] if "." in name else [folder, file, page]
