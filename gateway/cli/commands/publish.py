"""`sitegate publish`."""

from pathlib import Path

import click

from gateway.cli.commands.folder_options import with_folder_options
from gateway.cli.help import command
from gateway.cli.options import (
    argument,
    expect_option,
    flag,
    json_flag,
    label_option,
    option,
    with_client,
)
from gateway.client.folder import FolderOptions, open_folder
from gateway.client.output import (
    A_MINUTE,
    note,
    note_issues,
    printable,
    progress_bars,
    report,
    table,
    working_address,
)
from gateway.client.project import commit_of, refuse_project_root
from gateway.client.publish import (
    Outcome,
    Publication,
    explained,
    hash_and_look,
    publish_build,
    publish_preview,
    rehearse,
)
from gateway.client.remote import Client, Json, Refused, Remote, preview_name
from gateway.client.upload import Baseline
from gateway.client.walk import Folder
from gateway.errors import CommandError
from gateway.site.artifact import Artifact

_NOTES = "Markdown"


@command()
@argument("folder", "A built site, or with --markdown its notes.", type=Path)
@option("--preview NAME", "Show it at a secret address, and not as the site.")
@flag("--dry-run", "List what would change, and store nothing.")
@label_option
@option("--title TEXT", "The site's title.")
@flag("--fresh", "Upload every file again, which repairs a damaged site.")
@option(
    "--markdown/--no-markdown",
    "Have the server render the notes, or publish them as files.",
    default=None,
    heading=_NOTES,
)
@flag("--only-marked", "Render only notes with `publish: true`.", heading=_NOTES)
@flag("--all-notes", "Render unmarked notes too, and a generator's sources.", heading=_NOTES)
@option("--options FILE", "A JSON file of options, such as `selection`.", type=Path, heading=_NOTES)
@expect_option
@option(
    "--sequence N",
    "The CI run's number. Fail after a higher one.",
    type=click.IntRange(0, 2**53 - 1),
)
@option("--commit SHA", "What was built.", show_default="the CI's or checkout's")
@json_flag
@with_folder_options(of_server=False)
@with_client
def publish(
    client: Client,
    folder_options: FolderOptions,
    folder: Path,
    preview: str | None,
    dry_run: bool,
    label: str | None,
    title: str | None,
    fresh: bool,
    markdown: bool | None,
    only_marked: bool,
    all_notes: bool,
    options: Path | None,
    expect: int | None,
    sequence: int | None,
    commit: str | None,
    as_json: bool,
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
    if not (markdown or folder_options.allow_no_index):
        refuse_project_root(folder)
    told = {"title": title, "label": label or None, "sequence": sequence}
    publication = Publication.of(folder, folder_options, **told, commit=commit_of(folder, commit))
    publication = publication._replace(fresh=fresh)
    rules = folder_options.rules._replace(data_folder=client.data.path, is_vault=bool(markdown))
    files = open_folder(
        folder,
        rules,
        allow_notes=markdown is False,
        skip_unsupported_rules=folder_options.skip_unsupported_rules,
    )
    if markdown:
        from gateway.client.vault import Vault, read_options

        marks = {"onlyMarked": only_marked, "allNotes": all_notes}
        vault = Vault(folder, files, read_options(options, **marks))
        publication = publication._replace(
            kind="vault", members=vault.options | publication.members
        )
        if dry_run:
            vault.dry_run(as_json)
            # Notes can be tried out with no server, unless an option asks about one.
            if not (client.has_token() or expect is not None or sequence is not None):
                return

    async def run(api: Remote) -> tuple[Artifact, Baseline | None, Outcome]:
        build, live = await hash_and_look(api, publication.slug, files, progress, bool(preview))
        if dry_run:
            outcome = Outcome(await rehearse(api, publication, build, live, expect, preview), 0)
        elif preview:
            outcome = await publish_preview(api, publication, build, live, preview, progress)
        else:
            assert live
            outcome = await publish_build(api, publication, build, live, expect, progress)
        return build, live, outcome

    scope = "preview:write" if preview else "publish:write"
    with progress_bars() as progress:
        build, live, (reply, sent) = client.run(run, needs=scope)

    if dry_run:
        _show_rehearsal(reply, publication, files, as_json)
        return
    uploaded = f"(uploaded: {sent:,} of {len(build.files):,})"
    if preview is not None:
        until = printable(reply["preview"]["expiresAt"][:10])
        note(f"Preview {preview} lasts until {until} {uploaded}")
        note_issues(reply["qualityReport"])
        report(reply, as_json, working_address(reply["preview"]))
        return
    site, details = reply["site"], reply.pop("details")
    outcome = "Already published as" if reply["idempotent"] else "Published"
    note(f"{outcome} revision {site['revision']:d} {uploaded}")
    if live and live.revision > site["revision"]:
        note(f"Revision {live.revision} has replaced it since.")
    elif site["revision"] > 1:
        note(A_MINUTE)
    if skipped := site.get("skippedAssets"):
        note(f"Attachments that are missing or too large: {skipped:,}")
    if folder_options.keep_assets and not markdown:
        note(f"Files kept from the build before: {site['files'] - len(build.files):,d}")
    note_issues(details["qualityReport"])
    reply |= {name: details[name] for name in ("ownUrl", "workingUrl", "addressWarning")}
    report(reply, as_json, working_address(details, with_other=True))


def _show_rehearsal(reply: Json, publication: Publication, files: Folder, as_json: bool) -> None:
    """Lists what would change, and then fails if the publication would be refused."""
    if publication.kind == "artifact":
        lists = {change: reply[change] for change in ("added", "changed", "removed")}
        rows = [(change, path) for change, paths in lists.items() for path in paths]
        rows += [("left out", path) for path in files.left_out]
        if rows or as_json:
            report(lists | {"leftOut": [*files.left_out]}, as_json, table(rows))
        counts = ", ".join(f"{len(paths):,} {change}" for change, paths in lists.items())
        note(f"Files: {counts}. Nothing was stored.")
        working_address(reply)  # For its warning.
    if error := reply["refusal"]:
        refusal = Refused(0, error["code"], error["message"], reply)
        raise CommandError(f"it would be refused: {explained(refusal, publication.slug)}")
