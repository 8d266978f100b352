"""A vault in, the files of its site out. The same input gives the same bytes."""

from collections.abc import Collection, Mapping
from importlib.metadata import version

from gateway.render.errors import RenderError
from gateway.render.markdown import records
from gateway.render.markdown.attachments import Attachments
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import MAX_NOTES, Attachment, RenderedVault, VaultOptions
from gateway.render.markdown.pages import page_files
from gateway.render.markdown.search import SearchIndex
from gateway.render.markdown.selection import select
from gateway.render.markdown.site import build_pages
from gateway.render.markdown.text import fold, id_of, one_line

_GENERATOR = {"by": "sitegate", "version": version("sitegate")}


def render_vault(
    notes: Mapping[str, bytes],
    attachments: Mapping[str, Attachment],
    options: VaultOptions,
    base_path: str,
    origin: str | None,
) -> RenderedVault:
    """`base_path` and `origin` go only into the manifest and the files for crawlers."""
    ids = _ids(notes)
    selected = select(notes, options.selection)
    if not selected:
        cause = "every note is private or outside the selection" if notes else "no file ends in .md"
        raise RenderError("EMPTY_SELECTION", f"There is nothing to publish: {cause}")
    home = _home(selected, options.index)
    title = one_line(options.title or "") or (home.title if home else "Notes")
    assets = Attachments(attachments)
    pages = build_pages(selected, home, ids, assets)
    search = SearchIndex(pages, options.index_content)
    digest = records.source_digest(pages)

    site_url = origin and origin.rstrip("/") + base_path
    files = dict(page_files(pages, title, options, site_url))
    files |= dict(records.note_records(pages)) | search.files
    files["manifest.json"] = records.record(
        "site.v1",
        site={"title": title, "basePath": base_path}
        | records.optional(description=options.description),
        generated=_GENERATOR,
        source={
            "selection": records.selection_counts(options.selection),
            "notes": len(pages),
            "digest": digest,
        },
        paths=records.PATHS,
        search={
            "mode": "exact",
            "content": search.content,
            "shards": search.shards,
            "hash": "fnv1a32-8bit",
        },
        counts={
            "notes": len(pages),
            "assets": len(assets.used),
            "bytes": sum(map(len, files.values())) + assets.size,
        },
        truncated=records.optional(
            terms=search.terms_truncated,
            text=search.text_truncated
            or any(len(page.body.text.encode()) > records.NOTE_TEXT_BYTES for page in pages),
        ),
    )
    files = dict(sorted(files.items()))
    return RenderedVault(files, assets.used, len(pages), len(assets.missing), digest, title)


def _ids(paths: Collection[str]) -> Collection[str]:
    if len(paths) > MAX_NOTES:
        raise RenderError("SITE_TOO_LARGE", f"The vault has over {MAX_NOTES:,} notes")
    path_by_id: dict[str, str] = {}
    for path in sorted(paths):
        if (other := path_by_id.setdefault(id_of(path), path)) != path:
            raise RenderError("BAD_NOTE", f"{other!a} and {path!a} have one id: rename one of them")
    return path_by_id.keys()


def _home(notes: list[Note], index: str | None) -> Note | None:
    wanted = id_of(index or "index")
    alike = [note for note in notes if fold(note.id) == fold(wanted)]
    if index and not alike:
        raise RenderError("BAD_INDEX", f"`index` names {index!r}, which is missing or excluded")
    return min(alike, key=lambda note: note.id != wanted, default=None)
