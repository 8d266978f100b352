"""The forms in which names and text are compared, shortened and put in addresses."""

import re
import unicodedata
from collections.abc import Iterable

from gateway.site.content_types import is_note

WITHHELD = "(not published)"  # Stands in for the name of a file that must not be shown.

_OUTSIDE_ANCHOR = re.compile(r"[^\w.~-]+")
_LONG_RUN = re.compile(r"([^\x00-\u02ff\w]{64})")  # No combining mark matches `\w`.
_SLUG_PUNCTUATION = "._~-"


def nfc(text: str) -> str:
    """Returns the NFC form. A long run of combining marks is split, since it sorts slowly."""
    if len(text) < 1024 or text.isascii():
        return unicodedata.normalize("NFC", text)
    return "".join(unicodedata.normalize("NFC", piece) for piece in _LONG_RUN.split(text))


def fold(text: str) -> str:
    """Returns the lower case, as a browser's `toLowerCase` does and `casefold` does not."""
    return nfc(text).lower()


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, size: int) -> str:
    """Returns the whole characters that fit in `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


def abridge(text: str, size: int) -> str:
    if clip(text, size) == text:
        return text
    return clip(text, size - len("…".encode())).rsplit(" ", 1)[0] + "…"


def id_of(path: str) -> str:
    return nfc(path[:-3] if is_note(path) else path)


def is_word_character(character: str) -> bool:
    """Returns whether it is a letter, a digit or a combining mark, such as a Hindi vowel."""
    return unicodedata.category(character)[0] in "LMN" and not "\ufe00" <= character <= "\ufe0f"


def letters_of(text: str) -> str:
    """Returns the text without its punctuation, which tools treat in different ways."""
    return "".join(filter(is_word_character, fold(text)))


def slugify(segment: str) -> str:
    """Returns one segment of a new note's address."""
    kept = (c if c in _SLUG_PUNCTUATION or is_word_character(c) else "-" for c in fold(segment))
    return re.sub("-+", "-", "".join(kept)).strip(_SLUG_PUNCTUATION) or "x"


def anchor_of(heading: str) -> str:
    """Returns a heading's id. Other sites link to these, so the rule must never change."""
    return _OUTSIDE_ANCHOR.sub("-", fold(heading)).strip(_SLUG_PUNCTUATION) or "x"


class UniqueNames:
    """Hands out `a`, then `a-2`, `a-3`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._last_number = dict.fromkeys(taken, 1)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last_number:
            self._last_number[wanted] += 1
            name = f"{wanted}-{self._last_number[wanted]}"
        self._last_number[name] = 1
        return name
