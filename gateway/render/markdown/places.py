"""Where each note is in the site. Addresses are relative, so the site works under any prefix."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from gateway.render.markdown.notes import Note
from gateway.render.markdown.text import UniqueNames, clip, slugify

# With room for a number and `.json`, within a file system's name and an artifact's path.
_MAX_PART_BYTES, _MAX_SLUG_BYTES = 240, 400


class Place(NamedTuple):
    number: int  # in the catalog
    slug: str
    folder: str  # of the page, from the site's root
    href: str

    @property
    def root(self) -> str:
        """The way from the page back to the site's root."""
        return "../" * self.folder.count("/") or "./"


def place_notes(notes: Sequence[Note], home: Note | None) -> dict[Note, Place]:
    slugs, places = UniqueNames(), {}
    for number, note in enumerate(notes):
        slug = "" if note is home else slugs.claim(_slug_of(note))
        folder = f"n/{slug}/" if slug else ""
        places[note] = Place(number, slug, folder, quote(folder))
    return places


def _slug_of(note: Note) -> str:
    slug = "/".join(clip(slugify(part), _MAX_PART_BYTES) for part in note.id.split("/"))
    return clip(slug, _MAX_SLUG_BYTES).rstrip("/")
