"""Renders a vault as a site. The same selected notes give the same bytes.

The notes are selected, given addresses, rendered as pages and linked to one another. Every output
file is then made from the pages.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from gateway.render.errors import Finding, Issue, RenderError
from gateway.render.markdown import records
from gateway.render.markdown.layout import html_files
from gateway.render.markdown.links import FOLDER_NOTES, Directory
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import Attachment, RenderedVault, VaultOptions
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
    "file": (
        Finding.BROKEN_LINK,
        "{0!r} is missing, ambiguous or withheld. It is linked from {1}.",
    ),
    "part": (Finding.BROKEN_LINK, "{0!r} names no part of that note. It is linked from {1}."),
    "formula": (Finding.BAD_FORMULA, "{0}: {2:,} in {1}."),
    "plugin": (Finding.SHOWN_AS_SOURCE, "{0}: {2:,} in {1}."),
}


def render_vault(
    notes: Mapping[str, bytes],
    attachments: Mapping[str, Attachment],
    options: VaultOptions,
    base_path: str,
    origin: str | None,
    live_docs: bytes | None = None,
) -> RenderedVault:
    """Returns the site's files, and the attachments that it needs.

    `live_docs` is the live version's `SEARCH_DOCS`, from which notes keep their addresses.
    `base_path` and `origin` go only into the manifest, the 404 page and the files for crawlers.
    """
    paths = [*notes, *attachments]
    selected = select(paths, notes.__getitem__, options.selection, datetime.now(UTC))
    if errors := list(selected.unreadable.values()):
        raise RenderError(errors[0].code, "\n".join(error.message for error in errors))
    require_notes(selected)

    home = _home(selected.notes, options.index)
    slugs = _slugs(selected.notes, home, _live_addresses(live_docs))
    directory = Directory(selected.notes, paths, selected.excluded)
    site = Site(directory, slugs, attachments, options.properties)
    pages = _pages(site)
    _link(pages, directory)
    title = one_line(options.title or "") or _site_title(home)

    files = dict(html_files(pages, home, title, options, base_path, origin))
    files |= records.json_files(pages, options.index_content)
    assets = {path: site.assets[path] for page in pages for path in page.facts.assets}
    asset_sizes = [attachments[asset.source_path].size for asset in assets.values()]
    facts = {"title": title, "basePath": base_path}
    files["manifest.json"] = records.manifest(pages, files, asset_sizes, options, facts)
    return RenderedVault(
        files=dict(sorted(files.items())),
        assets=assets,
        notes=len(pages),
        skipped_assets=len(_missing_attachments(pages)),
        source_digest=records.source_digest(pages),
        title=title,
        issues=[*map(Finding.IDLE_EXCLUSION.issue, selected.warnings), *_issues(pages)],
    )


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


def _live_addresses(docs: bytes | None) -> dict[str, list[tuple[str, str]]]:
    """Returns the slug and title of each live note, by its id in lower case, in id order.

    A prebuilt site may have any file at that path, so one of another form gives no addresses.
    """
    addresses = defaultdict(list)
    try:
        for doc in json.loads(docs or "{}")["docs"]:
            slug, path = doc["s"], doc["f"]["p"].partition("\n")[0]
            if all(part.strip(".") for part in slug.split("/")) or not slug:
                addresses[id_of(path)].append((slug, doc["t"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    return addresses


def _slugs(
    notes: list[Note], home: Note | None, live: Mapping[str, list[tuple[str, str]]]
) -> dict[Note, str]:
    """Gives each note its live address or a new one, and never the live address of another."""
    namesakes = defaultdict(list)  # Ids that differ only in letter case share an entry in `live`.
    for note in notes:
        namesakes[fold(note.id)].append(note)
    kept: dict[Note, str] = {}
    for name, group in namesakes.items():
        if len(before := live.get(name, [])) == len(group):
            kept |= {note: slug for note, (slug, _) in zip(group, before, strict=True)}
        else:
            by_title = {title: slug for slug, title in reversed(before)}
            kept |= {note: by_title.pop(note.title, "") for note in group}

    unique = UniqueNames(slug for entries in live.values() for slug, _ in entries)
    return {
        note: kept[note] or ("" if note is home else unique.claim(_new_slug(note)))
        for note in notes
    }


def _new_slug(note: Note) -> str:
    slug = "/".join(clip(slugify(part), _MAX_SEGMENT_BYTES) for part in note.id.split("/"))
    return clip(slug, _MAX_SLUG_BYTES).rstrip("/")


def _pages(site: Site) -> list[Page]:
    pages, room = [], EMBEDDED_IN_ANY_SITE + 2 * sum(len(note.markdown) for note in site.slugs)
    for note in site.slugs:
        pages.append(page := Page(note, site, min(room, MAX_EMBEDDED_IN_PAGE)))
        room -= page.facts.embedded
    return pages


def _link(pages: list[Page], directory: Directory) -> None:
    """Fills in each page's links and relations, in the order of their slugs."""
    if sum(len(page.facts.links) + len(page.note.relations) for page in pages) > MAX_CONNECTIONS:
        reason = f"The notes have over {MAX_CONNECTIONS:,} links and relations"
        raise RenderError("SITE_TOO_LARGE", reason)
    at = {page.slug: page for page in pages}
    for _, page in sorted(at.items()):
        page.links = [at[slug] for slug in page.facts.links]
        for other in page.links:
            other.backlinks.append(page)
        related = ((page.site.slugs[note], name) for name, note in directory.relations(page.note))
        for slug, predicate in sorted(related):
            page.relations.append((predicate, at[slug]))
            at[slug].relation_backlinks.append((predicate, page))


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
        yield finding.issue(detail.format(subject, where, counts.total()))
