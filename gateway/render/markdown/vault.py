"""Renders a vault as a site. The same selected notes give the same bytes.

The notes are selected, given addresses and linked to one another. Each page is then rendered, or
kept from the live version, and the files that are about all of them are made last.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gateway.render.errors import Finding, Issue, RenderError
from gateway.render.markdown import records
from gateway.render.markdown.layout import Layout
from gateway.render.markdown.links import FOLDER_NOTES, Directory
from gateway.render.markdown.memo import Memo
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import MEMO, RECORD, Attachment, RenderedVault, VaultOptions
from gateway.render.markdown.page import Page, Site
from gateway.render.markdown.selection import require_notes, select
from gateway.render.markdown.text import UniqueNames, clip, fold, id_of, one_line, slugify
from gateway.render.markdown.typesetting import Flaw
from gateway.site.content_types import OCTETS, content_type_of, is_note

MAX_CONNECTIONS = 200_000  # A link of five bytes repeats a long title in several files.
MAX_EMBEDDED_IN_PAGE = 512 * 1024  # Characters of Markdown.
EMBEDDED_IN_ANY_SITE = 2**20  # A site may embed this much, and twice its own text besides.

# These leave room for a number and `.json` within a file system's name and an artifact's path.
_MAX_SEGMENT_BYTES, _MAX_SLUG_BYTES = 240, 400
_HOME_NOTES = (*FOLDER_NOTES, "Home")
_WARNINGS = {
    "file": (Finding.BROKEN_LINK, "{!r} is missing, ambiguous or withheld. It is linked from {}."),
    "part": (Finding.BROKEN_LINK, "{!r} names no part of that note. It is linked from {}."),
    "formula": (Finding.BAD_FORMULA, "{}: {count:,} in {}."),
    "plugin": (Finding.SHOWN_AS_SOURCE, "{}: {count:,} in {}."),
}


def render_vault(
    notes: Mapping[str, bytes],
    attachments: Mapping[str, Attachment],
    options: VaultOptions,
    base_path: str,
    origin: str,
    live: Mapping[str, bytes],
) -> RenderedVault:
    """Returns the site's files, and the attachments and live files that it needs.

    `live` has the live version's `RECORD` files, from which notes keep their addresses, and
    its `MEMO` if pages may be kept.
    """
    paths = [*notes, *attachments]
    selected = select(paths, notes.__getitem__, options.selection, datetime.now(UTC))
    if errors := list(selected.unreadable.values()):
        raise RenderError(errors[0].code, "\n".join(error.message for error in errors))
    require_notes(selected)

    home, live_records = _home(selected.notes, options.index), dict(_records(live))
    slugs = _slugs(selected.notes, home, live_records)
    site = Site(Directory(selected.notes, paths, selected.excluded), slugs, attachments)
    memo = Memo(site, live.get(MEMO, b""), live_records)
    pages = _pages(site, options.properties, memo)
    title = one_line(options.title or "") or _site_title(home)
    layout = Layout(pages, home, title, options)

    files, kept, kept_bytes = dict(layout.shared_files(base_path, origin)), list[str](), 0
    for page in pages:
        frame = layout.frame(page)
        if size := memo.keep(page, frame):
            kept += page.files
            kept_bytes += size
        else:
            bodies = layout.note(page.body, frame), records.note(page)
            files.update(zip(page.files, bodies, strict=True))
            memo.add(page, frame, sum(map(len, bodies)))
    files[MEMO] = memo.encode()
    assets = {path: site.assets[path] for page in pages for path in page.facts.assets}
    size = kept_bytes + sum(map(len, files.values()))
    size += sum(attachments[asset.source_path].size for asset in assets.values())
    about = records.About(title, base_path, records.source_digest(pages), len(assets), size)
    files |= records.indexes(pages, options, about)
    issues = [*map(Finding.IDLE_EXCLUSION.issue, selected.warnings), *_issues(pages)]
    missing = len(_missing_attachments(pages))
    return RenderedVault(files, kept, assets, len(pages), missing, about.source_digest, issues)


def _home(notes: list[Note], index: str | None) -> Note | None:
    for wanted in [id_of(index)] if index else _HOME_NOTES:
        if alike := [note for note in notes if fold(note.id) == fold(wanted)]:
            return min(alike, key=lambda note: note.id != wanted)
    if index:
        raise RenderError("BAD_INDEX", f"`index` names {index!r}, which is missing or excluded")
    return None


def _site_title(home: Note | None) -> str:
    is_named = home and (home.own_title or fold(home.name) not in map(fold, _HOME_NOTES))
    return home.title if home and is_named else "Notes"


def _records(live: Mapping[str, bytes]) -> Iterator[tuple[str, Any]]:
    """Yields the live notes' records by slug. Another server's site may have any file there."""
    for path, body in sorted(live.items()):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if (found := RECORD.fullmatch(path)) and isinstance(
                (it := json.loads(body))["id"], str
            ):
                yield found[1] or "", it


def _slugs(notes: list[Note], home: Note | None, live: Mapping[str, Any]) -> dict[Note, str]:
    """Gives each note its live address or a new one, and never the live address of another."""
    unclaimed = {record["id"]: slug for slug, record in live.items()}
    kept = {note: unclaimed.pop(note.id, "") for note in notes}
    recased, unique = {fold(name): slug for name, slug in unclaimed.items()}, UniqueNames(live)
    return {
        note: (slug or recased.pop(fold(note.id), ""))
        or ("" if note is home else unique.claim(_new_slug(note)))
        for note, slug in kept.items()
    }


def _new_slug(note: Note) -> str:
    slug = "/".join(clip(slugify(part), _MAX_SEGMENT_BYTES) for part in note.id.split("/"))
    return clip(slug, _MAX_SLUG_BYTES).rstrip("/")


def _pages(site: Site, properties: list[str], memo: Memo) -> list[Page]:
    """Returns the pages in the order of their ids, each connected in the order of slugs."""
    pages, room = {}, EMBEDDED_IN_ANY_SITE + 2 * sum(len(note.markdown) for note in site.slugs)
    for note, slug in site.slugs.items():
        pages[slug] = page = Page(note, site, properties, min(room, MAX_EMBEDDED_IN_PAGE))
        page.facts = memo.facts(page)
        room -= page.facts.embedded
    if sum(len(p.facts.links) + len(p.note.relations) for p in pages.values()) > MAX_CONNECTIONS:
        reason = f"The notes have over {MAX_CONNECTIONS:,} links and relations"
        raise RenderError("SITE_TOO_LARGE", reason)
    for _, page in sorted(pages.items()):
        page.links = [pages[slug] for slug in page.facts.links]
        for other in page.links:
            other.backlinks.append(page)
        related = ((site.slugs[note], name) for name, note in site.directory.relations(page.note))
        for slug, predicate in sorted(related):
            page.relations.append((predicate, pages[slug]))
            pages[slug].relation_backlinks.append((predicate, page))
    return list(pages.values())


def _missing_attachments(pages: list[Page]) -> set[str]:
    targets = (target for page in pages for kind, target in page.facts.flaws if kind == "file")
    names = {target.partition("#")[0] for target in targets}
    return {name for name in names if content_type_of(name) != OCTETS and not is_note(name)}


def _issues(pages: list[Page]) -> Iterator[Issue]:
    sources = defaultdict[Flaw, Counter[str]](Counter)
    for page in pages:
        for flaw in page.facts.flaws:
            sources[flaw][page.note.path] += 1
    for (kind, subject), counts in sources.items():
        where = next(iter(counts)) + (f" and {len(counts) - 1:,} more" if len(counts) > 1 else "")
        finding, detail = _WARNINGS[kind]
        yield finding.issue(detail.format(subject[:200], where, count=counts.total()))
