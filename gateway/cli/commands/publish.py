"""`sitegate publish`."""

import asyncio
from functools import partial
from pathlib import Path

from click import IntRange

from gateway.cli.commands.folder_options import folder_options
from gateway.cli.declare import argument, command, option
from gateway.cli.options import CLIENT, EXPECT, JSON, LABEL
from gateway.client import output
from gateway.client.folder import open_folder
from gateway.client.output import note, note_issues, printable, report, table, working_address
from gateway.client.project import commit_of, refuse_project_root
from gateway.client.publish import Publisher, hash_and_look
from gateway.client.remote import Client, Json, Refused, preview_name
from gateway.client.walk import Folder, FolderOptions
from gateway.errors import CommandError

_of_notes = partial(option, heading="Markdown")


@command()
def publish(
    folder: Path = argument("FOLDER", "A built site, or with --markdown its notes.", type=Path),
    preview: str | None = option("--preview NAME", "Show it at a secret address, not as the site."),
    dry_run: bool = option("--dry-run", "List what would change, and store nothing."),
    label: str | None = LABEL,
    title: str | None = option("--title TEXT", "The site's title."),
    fresh: bool = option("--fresh", "Upload every file again, which repairs a damaged site."),
    markdown: bool | None = _of_notes(
        "--markdown/--no-markdown", "Render the notes, or publish them as files.", default=None
    ),
    only_marked: bool = _of_notes("--only-marked", "Render only notes with `publish: true`."),
    all_notes: bool = _of_notes("--all-notes", "Render unmarked notes, and a generator's sources."),
    options: Path | None = _of_notes("--options FILE", "JSON, such as a `selection`.", type=Path),
    expect: int | None = EXPECT,
    sequence: int | None = option(
        "--sequence N", "The CI run's number. Fail after a higher one.", type=IntRange(0, 2**53 - 1)
    ),
    commit: str | None = option("--commit SHA", "What was built. By default the CI's or git's."),
    as_json: bool = JSON,
    how: FolderOptions = folder_options(option),
    client: Client = CLIENT,
) -> None:
    """Publish a folder, and print its address.

    The folder replaces the whole site at once, as a new version. Only what has changed is uploaded.
    After an interruption, run the same command again: it commits at most once.

    sitegate publish dist --slug docs
    sitegate publish dist --slug docs --preview pr-12
    sitegate publish notes --markdown
    """
    if (options or only_marked or all_notes) and not markdown:
        raise CommandError("--options, --only-marked and --all-notes go with --markdown")
    if preview is not None and expect is not None:
        raise CommandError("--expect does not go with --preview, which leaves the revision alone")
    preview = None if preview is None else preview_name(preview)
    if not (markdown or how.allow_no_index):
        refuse_project_root(folder)
    told = {"title": title, "label": label or None, "sequence": sequence}
    publisher = Publisher.of(folder, how, **told, commit=commit_of(folder, commit))
    publisher.fresh = fresh
    how = how._replace(data_folder=client.data.path, is_vault=bool(markdown))
    files = open_folder(folder, how, allow_notes=markdown is False)
    if markdown:
        from gateway.client.vault import LocalVault, read_options

        chosen = read_options(options, onlyMarked=only_marked, allNotes=all_notes)
        vault = LocalVault(folder, files, chosen)
        publisher.kind, publisher.members = "vault", vault.options | publisher.members
        if dry_run:
            vault.dry_run(as_json)
            # Notes can be tried out with no server, unless an option asks about one.
            if not (client.has_token() or client.key8 or (expect, sequence) != (None, None)):
                return

    async def send() -> tuple[Json, int, int]:
        """Returns the reply, the number of files, and the revision that was live before."""
        async with client.session("preview:write" if preview else "publish:write") as remote:
            build, live = await hash_and_look(remote, publisher, files, bool(preview))
            if dry_run:
                reply = await publisher.rehearse(remote, build, live, expect, preview)
            elif preview:
                reply = await publisher.preview(remote, build, live, preview)
            else:
                reply = await publisher.publish(remote, build, live, expect)
        return reply, len(build.files), live.revision

    with output.progress_bars() as publisher.progress:
        reply, count, before = asyncio.run(send())

    if dry_run:
        _show_rehearsal(reply, None if markdown else files, as_json)
        return
    uploaded = f"(uploaded: {publisher.files_sent:,} of {count:,})"
    if preview:
        until = printable(reply["preview"]["expiresAt"][:10])
        note(f"Preview {preview} lasts until {until} {uploaded}")
        note_issues(reply["qualityReport"])
        report(reply, as_json, working_address(reply["preview"]))
        return
    site, details = reply["site"], reply.pop("details")
    outcome = "Already published as" if reply["idempotent"] else "Published"
    note(f"{outcome} revision {site['revision']:d} {uploaded}")
    if before > site["revision"]:
        note(f"Revision {before} has replaced it since.")
    elif site["revision"] > 1:
        note(output.A_MINUTE)
    if skipped := site.get("skippedAssets"):
        note(f"Attachments that are missing or too large: {skipped:,}")
    if how.keep_assets and not markdown:
        note(f"Files kept from the build before: {site['files'] - count:,d}")
    note_issues(details["qualityReport"])
    reply |= {name: details[name] for name in ("ownUrl", "workingUrl", "addressWarning")}
    report(reply, as_json, working_address(details, with_other=True))


def _show_rehearsal(reply: Json, prebuilt: Folder | None, as_json: bool) -> None:
    """Lists the files that would change, and then fails if the publication would be refused."""
    if prebuilt:
        lists = {change: reply[change] for change in ("added", "changed", "removed")}
        rows = [(change, path) for change, paths in lists.items() for path in paths]
        rows += [("left out", path) for path in prebuilt.left_out]
        if rows or as_json:
            report(lists | {"leftOut": [*prebuilt.left_out]}, as_json, table(rows))
        counts = ", ".join(f"{len(paths):,} {change}" for change, paths in lists.items())
        note(f"Files: {counts}. Nothing was stored.")
        working_address(reply)  # For its warning.
    if error := reply["refusal"]:
        raise Refused(0, error["code"], f"it would be refused: {error['message']}", reply)
