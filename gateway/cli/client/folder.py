"""A folder's default slug, and the checks and hints that come before it is published."""

import os
import re
import unicodedata
from pathlib import Path

from gateway.cli.client.rules import prepare_rules
from gateway.cli.output import note
from gateway.errors import CommandError
from gateway.site.content_types import content_type_of, is_note, is_page
from gateway.site.keys import check_slug
from gateway.site_folder import Folder, FolderRules

_NAMES_SHOWN = 5


def slug_for(folder: Path, chosen: str | None) -> str:
    if chosen is not None:
        check_slug(chosen)
        return chosen
    name = Path(os.path.normpath(folder.absolute())).name  # of a link, not of its target
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).casefold()
    slug = re.sub("[^a-z0-9]+", "-", letters).strip("-")[:63].rstrip("-")
    if not slug:
        raise CommandError(f"no slug can be made from the name {name!r}: give one with --slug")
    return slug


def open_folder(
    path: Path,
    rules: FolderRules,
    *,
    markdown: bool | None = None,
    skip_unsupported_rules: bool = False,
) -> Folder:
    """`markdown` is None if the user has not said."""
    folder = Folder(path, rules)
    if markdown is None and _looks_like_a_vault(folder):
        raise CommandError(
            f"{path} has Markdown notes and no index.html. `sitegate publish --markdown` renders "
            "them; --no-markdown in its place publishes every file as it is, private notes too"
        )
    if folder.left_out:
        names = ", ".join(map(repr, folder.left_out[:_NAMES_SHOWN]))
        more = len(folder.left_out) - _NAMES_SHOWN
        names += f" and {more} more" if more > 0 else ""
        note(f"Left out: {names} (see --include-hidden)")
    if not markdown and "index.html" not in folder.files:
        note("The folder has no index.html, so the site's root will be a 404.")
    if not markdown:
        prepare_rules(folder, path, skip_unsupported=skip_unsupported_rules)
    return folder


def _looks_like_a_vault(folder: Folder) -> bool:
    notes = sum(is_note(path) and path != "README.md" for path in folder.files)
    pages = sum(is_page(content_type_of(path)) for path in folder.files)
    return "index.html" not in folder.files and notes > pages
