"""Where each note is in the site. Addresses are relative, so the site works under any prefix."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from gateway.render.markdown.notes import Note
from gateway.render.markdown.text import UniqueNames, slugify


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
        slug = "" if note is home else slugs.claim("/".join(map(slugify, note.id.split("/"))))
        folder = f"n/{slug}/" if slug else ""
        places[note] = Place(number, slug, folder, quote(folder))
    return places
