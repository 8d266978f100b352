"""The published notes as pages that know one another. Every output file is made from these."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.render.errors import RenderError
from gateway.render.markdown.attachments import Attachments
from gateway.render.markdown.body import Body
from gateway.render.markdown.links import Directory
from gateway.render.markdown.notes import Note
from gateway.render.markdown.places import Place, place_notes

MAX_CONNECTIONS = 200_000  # a link of five bytes repeats a long title in several files


class Relation(NamedTuple):
    predicate: str
    page: "Page"


@dataclass(eq=False, repr=False)
class Page:
    note: Note
    place: Place
    body: Body
    links: list["Page"] = field(default_factory=list)
    backlinks: list["Page"] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    relation_backlinks: list[Relation] = field(default_factory=list)


def build_pages(
    notes: list[Note], home: Note | None, all_ids: Iterable[str], attachments: Attachments
) -> list[Page]:
    """In the order of `notes`. A page's links and relations are in the order of their slugs."""
    directory, places = Directory(notes, all_ids), place_notes(notes, home)
    pages = {
        note: Page(note, places[note], Body(note, places, directory, attachments)) for note in notes
    }
    if sum(len(p.body.links) + len(p.note.relations) for p in pages.values()) > MAX_CONNECTIONS:
        reason = f"The notes have over {MAX_CONNECTIONS:,} links and relations"
        raise RenderError("SITE_TOO_LARGE", reason)
    for page in sorted(pages.values(), key=_slug):
        page.links = sorted((pages[note] for note in page.body.links), key=_slug)
        page.relations = sorted(
            (Relation(name, pages[note]) for name, note in directory.relations(page.note)),
            key=lambda relation: (_slug(relation.page), relation.predicate),
        )
        for other in page.links:
            other.backlinks.append(page)
        for predicate, other in page.relations:
            other.relation_backlinks.append(Relation(predicate, page))
    return list(pages.values())


def _slug(page: Page) -> str:
    return page.place.slug
