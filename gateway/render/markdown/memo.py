"""Lets a publication keep the live version's pages, where rendering would give the same bytes.

A body depends on its note, on where its links lead and on what it embeds. A page also depends on
its frame: the navigation, and the notes around it. The memo has a digest of each, for every page.

The memo is one of the site's files, so it is public. It has only what the pages show, and digests
that no comment and no hidden front matter goes into.
"""

import json
import unicodedata
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from gateway.render.markdown.links import Target, apparent_targets
from gateway.render.markdown.notes import Note
from gateway.render.markdown.page import MAX_EMBED_DEPTH, Facts, Page, Site
from gateway.render.markdown.records import NOTE_TEXT_BYTES, record
from gateway.render.markdown.text import clip
from gateway.site import content_types

_OF_LINKS = ("file", "part")
_LIBRARIES = "jinja2 linkify-it-py markdown-it-py math-core mdit-py-plugins mdurl nh3 pygments"


class _Entry(NamedTuple):
    body: str
    frame: str
    size: int  # Of the page and its record.
    more_text: str  # From here on, the facts that the record lacks.
    assets: list[str]
    flaws: list[Any]  # A link is given by its number, since a label may hide its target.
    embedded: int


class Memo:
    def __init__(self, site: Site, live: bytes, live_records: Mapping[str, Any]) -> None:
        """Reads the `live` memo, unless another renderer wrote it. The records are by slug."""
        self._site, self._records, self._renderer = site, live_records, _renderer()
        memo = json.loads(live or "{}")
        self._live = memo["pages"] if memo.get("renderer") == self._renderer else {}
        self._bodies: dict[Page, str] = {}
        self._recalled: dict[Page, _Entry] = {}
        self._entries: dict[str, _Entry] = {}
        self._targets = cache(lambda note: apparent_targets(note.markdown))
        self._text_digest = cache(lambda note: sha256(note.markdown.encode()).hexdigest())
        self._sources_digest = cache(self._digest_sources)

    def facts(self, page: Page) -> Facts:
        """Returns the facts of the page's body, which is rendered only if it may have changed."""
        note = page.note
        members = note.description, note.type, note.aliases, note.tags, note.lang, note.is_drawing
        sources = self._sources_digest(note, 0)
        self._bodies[page] = body = _digest(sources, members, page.properties, page.slug, page.room)
        if page.slug not in self._live or (old := _Entry(*self._live[page.slug])).body != body:
            return page.body.facts
        self._recalled[page], known = old, self._records[page.slug]
        text, links = known["text"] + old.more_text, [link["s"] for link in known["links"]]
        targets = self._targets(note)
        flaws = [(kind, str(targets[it]) if kind in _OF_LINKS else it) for kind, it in old.flaws]
        return Facts(text, known["summary"], known["tags"], links, old.assets, flaws, old.embedded)

    def keep(self, page: Page, frame: object) -> int:
        """Returns the size of the page's live files if they are still right, and otherwise 0."""
        if (old := self._recalled.get(page)) is None or old.frame != _digest(frame):
            return 0
        self._entries[page.slug] = old
        return old.size

    def add(self, page: Page, frame: object, size: int) -> None:
        """Enters a page that has been rendered, unless it has a link that only a parser can see."""
        text, _, _, _, assets, flaws, embedded = page.facts
        if all(found <= set(self._targets(note)) for note, found in page.body.targets.items()):
            numbers = {str(target): n for n, target in enumerate(self._targets(page.note))}
            told = [(kind, numbers[it] if kind in _OF_LINKS else it) for kind, it in flaws]
            more_text = text.removeprefix(clip(text, NOTE_TEXT_BYTES))
            digests = self._bodies[page], _digest(frame)
            self._entries[page.slug] = _Entry(*digests, size, more_text, assets, told, embedded)

    def encode(self) -> bytes:
        pages = dict(sorted(self._entries.items(), key=lambda each: each[0].encode("utf-16-be")))
        return record("site-memo.v1", ordered=True, pages=pages, renderer=self._renderer)

    def _digest_sources(self, note: Note, depth: int) -> str:
        leads = [self._lead(note, target, depth) for target in self._targets(note)]
        return _digest(note.id, note.title, self._text_digest(note), leads)

    def _lead(self, note: Note, target: Target, depth: int) -> object:
        """Returns all that a body reads of what one link leads to."""
        other, fragment = self._site.directory.match(target, note.id) or ("", "")
        if isinstance(other, str):
            return other, fragment, self._site.asset_paths.get(other)
        is_embedded = target.is_embed and depth < MAX_EMBED_DEPTH
        embedded = is_embedded and self._sources_digest(other, depth + 1)
        return self._site.slugs[other], fragment, fragment and self._text_digest(other), embedded


def _digest(*values: object) -> str:
    return sha256(json.dumps(values).encode()).hexdigest()[:20]


@cache
def _renderer() -> str:
    """Returns a digest of the code, templates and libraries that pages are made with."""
    files = [file for file in Path(__file__).parents[1].rglob("*.*") if file.suffix != ".pyc"]
    files = [*sorted(files), Path(content_types.__file__)]
    versions = [*map(version, _LIBRARIES.split()), unicodedata.unidata_version]
    return _digest(versions, [sha256(file.read_bytes()).hexdigest() for file in files])
