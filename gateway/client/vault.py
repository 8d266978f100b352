"""Decides on the author's machine what of a vault is sent, so that the rest never leaves it.

Only `publish --markdown` imports this module, because it loads the Markdown parser.
"""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from gateway.client.output import note, note_issues, printable, report, table
from gateway.client.project import refuse_generator_source, refuse_publish_filters
from gateway.client.remote import Json
from gateway.client.walk import Folder
from gateway.errors import CommandError
from gateway.render.errors import explain
from gateway.render.markdown.options import Attachment, VaultOptions
from gateway.render.markdown.selection import PLACEHOLDER, files_in_use, require_notes, select
from gateway.render.markdown.text import nfc
from gateway.site.content_types import is_note
from gateway.site.json_shape import unique_members


def read_options(path: Path | None, **selectors: bool) -> Json:
    """Returns the checked file of `--options`, with those `selectors` that are set."""
    try:
        text = path.read_bytes() if path else "{}"
        options: Json = json.loads(text, object_pairs_hook=unique_members)
        VaultOptions.model_validate(options)
    except ValidationError as error:
        reason = explain(error.errors()[0], "its content")
        raise CommandError(printable(f"{path}: {reason}")) from None
    except ValueError as error:
        raise CommandError(f"{path} is not usable JSON: {error}") from None
    if chosen := {name: True for name in selectors if selectors[name]}:
        options["selection"] = options.get("selection", {}) | chosen
    return options


class LocalVault:
    """The notes to publish. Making one removes from `folder` all that the site does not need."""

    def __init__(self, root: Path, folder: Folder, options: Json) -> None:
        self._folder = folder
        selection = VaultOptions.model_validate(options).selection
        # An idle `--exclude` may be a slip, which the selection knows how to tell.
        globs = selection.exclude_globs + folder.idle_exclusions()
        selection = selection.model_copy(update={"exclude_globs": globs})
        left_out = {nfc(path): root / path for path in _files_at(root, folder.left_out)}

        def read(path: str) -> bytes:
            return left_out[path].read_bytes() if path in left_out else folder.read(path)

        selected = select(folder.files, read, selection, datetime.now(UTC), left_out)
        if not selection.all_notes:
            refuse_generator_source(root, (each.path for each in selected.notes))
        if not (selection.all_notes or selection.only_marked):
            refuse_publish_filters(root)
        for error in selected.unreadable.values():
            note(printable(f"Withheld, because it may be private: {error.message}"))
        for warning in selected.warnings:
            note(printable(f"warning: {warning}"))
        require_notes(selected)
        attachments, placeholders = files_in_use(selected, folder.files)
        self.published = [each.path for each in selected.notes]
        self.attachments = sorted(attachments)
        self.withheld = selected.withheld | dict.fromkeys(selected.unreadable, "it may be private")

        folder.files = {path: folder.files[path] for path in self.attachments}
        for each in selected.notes:  # These bytes were judged, whatever the file has by now.
            folder.substitute(each.path, each.source)
        for path in placeholders:
            folder.substitute(path, PLACEHOLDER)
        # The selectors have been applied, and they name what is private.
        self.options = options | {"selection": {"allNotes": True}}
        counts = f"Notes: {len(self.published):,} to publish, {len(self.withheld):,} withheld"
        note(f"{counts}. Attachments: {len(self.attachments):,}")

    def dry_run(self, as_json: bool) -> None:
        """Renders the site here for its errors and warnings, and lists what would be public."""
        from gateway.render.markdown.vault import render_vault

        notes, attachments = {}, {}
        for file in self._folder.hash().files:
            if is_note(file.path):
                notes[file.path] = self._folder.read(file.path)
            else:
                attachments[file.path] = Attachment(file.size, file.sha256)
        options = VaultOptions.model_validate(self.options)
        site = render_vault(notes, attachments, options, base_path="/", origin="", live={})
        note_issues({"issues": [issue.model_dump() for issue in site.issues], "omittedIssues": 0})
        rows = [("publish", path) for path in self.published + self.attachments]
        rows += [("withhold", f"{path} ({why})") for path, why in sorted(self.withheld.items())]
        lists = {"notes": self.published, "attachments": self.attachments}
        report(lists | {"withheld": self.withheld}, as_json, table(rows))


def _files_at(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yields the files at or under the paths, except for dot files and installed packages."""
    for path in paths:
        if (name := path.rpartition("/")[2]).startswith(".") or name == "node_modules":
            continue
        if not (place := root / path).is_dir():
            yield path
        elif not place.is_symlink() and os.access(place, os.R_OK | os.X_OK):
            yield from _files_at(root, (f"{path}/{each.name}" for each in place.iterdir()))
