"""The forms in which names and text are compared, shortened and put in addresses."""

import re
import unicodedata

from gateway.site.content_types import is_note

_OUTSIDE_SLUG = re.compile(r"[^\w.~-]+")


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def fold(text: str) -> str:
    """Not `casefold`: the reader must reach the same text with `toLowerCase`."""
    return nfc(text).lower()


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, size: int) -> str:
    """The whole characters that fit in `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


def abridge(text: str, size: int) -> str:
    if clip(text, size) == text:
        return text
    return clip(text, size - len("…".encode())).rsplit(" ", 1)[0] + "…"


def id_of(path: str) -> str:
    return nfc(path[:-3] if is_note(path) else path)


def slugify(segment: str) -> str:
    return _OUTSIDE_SLUG.sub("-", fold(segment)).strip("._~-") or "x"


class UniqueNames:
    """Hands out `a`, then `a-2`, `a-3`."""

    def __init__(self) -> None:
        self._last_number: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last_number:
            self._last_number[wanted] += 1
            name = f"{wanted}-{self._last_number[wanted]}"
        self._last_number[name] = 1
        return name
