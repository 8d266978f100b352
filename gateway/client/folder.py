"""A folder's default slug, and the checks and hints that come before it is published."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from gateway.client.output import note
from gateway.client.rules import prepare_rules
from gateway.client.walk import Folder, FolderOptions
from gateway.errors import CommandError
from gateway.site.content_types import content_type_of, is_note, is_page

_NAMES_SHOWN = 5


def slug_for(folder: Path) -> str:
    name = Path(os.path.normpath(folder.absolute())).name  # A link's name, not its target's.
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).casefold()
    slug = re.sub("[^a-z0-9]+", "-", letters).strip("-")[:63].rstrip("-")
    if not slug:
        raise CommandError(f"no slug can be made from the name {name!r}: give one with --slug")
    return slug


def open_folder(path: Path, options: FolderOptions, *, allow_notes: bool = False) -> Folder:
    """Walks a folder, says what it leaves out, and gets its rule files ready."""
    folder = Folder(path, options)
    _report_left_out(folder)
    if options.is_vault:
        return folder
    for glob in folder.idle_exclusions():
        note(f"warning: --exclude {glob!r} leaves nothing out")
    if not allow_notes and _looks_like_a_vault(folder):
        raise CommandError(
            f"{path} has Markdown notes and no index.html. `sitegate publish --markdown` renders "
            "them; --no-markdown in its place publishes every file as it is, private notes too"
        )
    if "index.html" not in folder.files:
        note("The folder has no index.html, so the site's root will be a 404.")
    prepare_rules(folder, path, skip_unsupported=options.skip_unsupported_rules)
    return folder


def _report_left_out(folder: Folder) -> None:
    by_cause = defaultdict(list)
    for path, cause in folder.left_out.items():
        by_cause[cause].append(path)
    for cause, paths in by_cause.items():
        names, more = ", ".join(map(repr, paths[:_NAMES_SHOWN])), len(paths) - _NAMES_SHOWN
        note(f"Left out: {names}{f' and {more:,} more' if more > 0 else ''} (see {cause})")


def _looks_like_a_vault(folder: Folder) -> bool:
    notes = sum(is_note(path) and path != "README.md" for path in folder.files)
    pages = sum(is_page(content_type_of(path)) for path in folder.files)
    return "index.html" not in folder.files and notes > pages
