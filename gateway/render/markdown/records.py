"""The JSON files that describe the site, its notes and their links."""

import hashlib
from collections.abc import Iterator
from typing import Any

import rfc8785

from gateway.render.markdown.options import Selection
from gateway.render.markdown.site import Page, Relation
from gateway.render.markdown.text import clip

NOTE_TEXT_BYTES = 32 * 1024
PATHS = {
    "catalog": "catalog.json",
    "graph": "graph.json",
    "docs": "index/docs.json",
    "terms": "index/terms.json",
    "postingsPrefix": "index/c/",
    "notePrefix": "n/",
    "assetPrefix": "assets/",
    "readerPrefix": "reader/",
}


def record(suffix: str, **members: Any) -> bytes:
    return rfc8785.dumps({"format": f"hraness.wordcell.{suffix}", **members}) + b"\n"


def optional(**members: object) -> dict[str, object]:
    return {name: value for name, value in members.items() if value}


def note_records(pages: list[Page]) -> Iterator[tuple[str, bytes]]:
    entries = [
        {"i": page.place.number, **_name(page), **optional(type=page.note.type, g=page.note.tags)}
        for page in pages
    ]
    yield PATHS["catalog"], record("site-catalog.v1", entries=entries)
    yield PATHS["graph"], record("site-graph.v1", edges=list(_edges(pages)))
    for page in pages:
        yield f"n/{page.place.slug}.json" if page.place.slug else "index.json", _note(page)


def source_digest(pages: list[Page]) -> str:
    notes = [{"id": p.note.id, "sha256": p.note.sha256, "slug": p.place.slug} for p in pages]
    return "sha256:" + hashlib.sha256(record("site-source.v1", notes=notes)[:-1]).hexdigest()


def selection_counts(selection: Selection) -> dict[str, object]:
    """Never the selectors themselves, which name what is private."""
    return {
        "includes": [],
        "excludes": [],
        "includeCount": len(selection.includes),
        "excludeCount": len(selection.excludes),
        "includeGlobCount": len(selection.include_globs),
        "excludeGlobCount": len(selection.exclude_globs),
        "fromCount": int(selection.from_ is not None),
        "filterCount": len(selection.filters),
        "tagCount": len(selection.tags),
        "scopeCount": 0,
    }


def _note(page: Page) -> bytes:
    text = clip(page.body.text, NOTE_TEXT_BYTES)
    return record(
        "site-note.v1",
        id=page.note.id,
        slug=page.place.slug,
        title=page.note.title,
        aliases=page.note.aliases,
        **optional(type=page.note.type),
        tags=page.note.tags,
        summary=page.body.summary,
        text=text,
        textTruncated=text != page.body.text,
        links=list(map(_name, page.links)),
        backlinks=list(map(_name, page.backlinks)),
        relations=list(map(_relation, page.relations)),
        relationBacklinks=list(map(_relation, page.relation_backlinks)),
    )


def _edges(pages: list[Page]) -> Iterator[dict[str, object]]:
    for page in pages:
        links = [(other.place.number, "link", "") for other in page.links]
        relations = [(other.place.number, "relation", name) for name, other in page.relations]
        for target, kind, predicate in sorted(links + relations):
            yield {"s": page.place.number, "t": target, "k": kind, **optional(p=predicate)}


def _name(page: Page) -> dict[str, str]:
    return {"s": page.place.slug, "t": page.note.title}


def _relation(relation: Relation) -> dict[str, str]:
    return {"p": relation.predicate, **_name(relation.page)}
