"""The order in which the Worker's API server digests an artifact's files: ICU's root collation.

It is exact for ASCII paths. For others it is a guess, which a matching digest then proves.
"""

import hashlib
import unicodedata
from collections.abc import Mapping

_BEFORE_LETTERS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789"
_RANKS = {char: rank - len(_BEFORE_LETTERS) for rank, char in enumerate(_BEFORE_LETTERS)}


def collation_key(path: str) -> tuple[list[int], str, list[bool]]:
    """Letters decide first, then accents, then case."""
    decomposed = unicodedata.normalize("NFD", path)
    bare = "".join(char for char in decomposed if not unicodedata.combining(char))
    letters = [_RANKS.get(char, ord(char)) for char in bare.casefold()]
    return letters, decomposed.casefold(), [char.isupper() for char in bare]


def collated_digest(sha256_by_path: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(sha256_by_path, key=collation_key):
        digest.update(f"{path}\0{sha256_by_path[path]}\n".encode())
    return digest.hexdigest()
