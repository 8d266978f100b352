"""Renders a vault as a site. The same selected notes give the same bytes.

The notes are selected, given addresses, rendered as pages and linked to one another. Every output
file is then made from the pages.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from operator import attrgetter

from gateway.render.errors import Finding, Issue, RenderError
from gateway.render.markdown import records
from gateway.render.markdown.layout import html_files
from gateway.render.markdown.links import FOLDER_NOTES, Directory
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import Attachment, RenderedVault, VaultOptions
from gateway.render.markdown.page import Page, Relation, Site
from gateway.render.markdown.selection import require_notes, select
from gateway.render.markdown.text import UniqueNames, clip, fold, id_of, one_line, slugify
from gateway.site.content_types import OCTETS, content_type_of, is_note

MAX_CONNECTIONS = 200_000  # A link of five bytes repeats a long title in several files.

# These leave room for a number and `.json` within a file system's name and an artifact's path.
_MAX_SEGMENT_BYTES, _MAX_SLUG_BYTES = 240, 400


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
    site = Site(
        Directory(selected.notes, paths, selected.excluded), slugs, attachments, options.properties
    )
    pages = _linked({note: Page(note, site) for note in selected.notes}, site.directory)
    title = one_line(options.title or "") or _site_title(home)
    site_url = (origin or "").rstrip("/") + base_path

    files = dict(html_files(pages, _home_page(home, pages, site), title, options, site_url))
    files |= records.json_files(pages, options.index_content)
    asset_sizes = [attachments[asset.source_path].size for asset in site.assets.values()]
    facts = {"title": title, "basePath": base_path}
    files["manifest.json"] = records.manifest(pages, files, asset_sizes, options, facts)
    return RenderedVault(
        files=dict(sorted(files.items())),
        assets=site.assets,
        notes=len(pages),
        skipped_assets=len(_missing_attachments(pages)),
        source_digest=records.source_digest(pages),
        title=title,
        issues=[*map(_idle_exclusion, selected.warnings), *_broken_links(pages)],
    )


def _home(notes: list[Note], index: str | None) -> Note | None:
    for wanted in [id_of(index)] if index else FOLDER_NOTES:
        if alike := [note for note in notes if fold(note.id) == fold(wanted)]:
            return min(alike, key=lambda note: note.id != wanted)
    if index:
        raise RenderError("BAD_INDEX", f"`index` names {index!r}, which is missing or excluded")
    return None


def _site_title(home: Note | None) -> str:
    is_named = home and (home.own_title or fold(home.name) not in map(fold, FOLDER_NOTES))
    return home.title if home and is_named else "Notes"


def _live_addresses(docs: bytes | None) -> dict[str, list[tuple[str, str]]]:
    """The slug and the title of each live note, by its id in lower case and in the order of ids.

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
    """A note keeps its live address, and no note gets the live address of another."""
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


def _linked(pages: dict[Note, Page], directory: Directory) -> list[Page]:
    """Fills in each page's links and relations, in the order of their slugs."""
    if sum(len(p.linked_notes) + len(p.note.relations) for p in pages.values()) > MAX_CONNECTIONS:
        reason = f"The notes have over {MAX_CONNECTIONS:,} links and relations"
        raise RenderError("SITE_TOO_LARGE", reason)
    for page in sorted(pages.values(), key=attrgetter("slug")):
        page.links = sorted((pages[note] for note in page.linked_notes), key=attrgetter("slug"))
        page.relations = sorted(
            (Relation(name, pages[note]) for name, note in directory.relations(page.note)),
            key=attrgetter("page.slug", "predicate"),
        )
        for other in page.links:
            other.backlinks.append(page)
        for predicate, other in page.relations:
            other.relation_backlinks.append(Relation(predicate, page))
    return list(pages.values())


def _home_page(home: Note | None, pages: list[Page], site: Site) -> Page | None:
    """A note that had an address before it became the home note is shown in both places."""
    page = next((page for page in pages if page.note is home), None)
    if page is None or not page.slug:
        return page
    again = Page(page.note, site, at_root=True)
    again.backlinks, again.relations = page.backlinks, page.relations
    again.relation_backlinks = page.relation_backlinks
    return again


def _missing_attachments(pages: list[Page]) -> set[str]:
    names = {target.pieces[0] for page in pages for target in page.unresolved}
    return {name for name in names if content_type_of(name) != OCTETS and not is_note(name)}


def _idle_exclusion(warning: str) -> Issue:
    title = "An exclusion matches nothing"
    return Issue(id="idle_exclusion", severity="warning", title=title, detail=warning)


def _broken_links(pages: list[Page]) -> Iterator[Issue]:
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for page in pages:
        for targets, fault in (
            (page.unresolved, "is missing, ambiguous or withheld"),
            (page.missing_parts, "names no heading or block of that note"),
        ):
            for target in targets:
                sources[f"{str(target)[:200]!r} {fault}"][page.note.path] = None
    for fault, (first, *others) in sources.items():
        more = f" and {len(others):,} more" if others else ""
        yield Finding.BROKEN_LINK.issue(f"{fault}. It is linked from {first}{more}.")
