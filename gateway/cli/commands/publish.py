"""`sitegate publish`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.client.addresses import working_address
from gateway.cli.client.dry_run import show_changes
from gateway.cli.client.folder import FolderOptions, open_folder, slug_for
from gateway.cli.client.project import commit_of, project_of, refuse_project_root
from gateway.cli.client.publish import Publication, preview_folder, publish_folder
from gateway.cli.client.remote import Client, given, preview_name
from gateway.cli.commands.folder_options import with_folder_options
from gateway.cli.options import AsJson, Expect, Label, with_client
from gateway.cli.output import printable, report
from gateway.errors import CommandError


@with_client
@with_folder_options(from_variables=False)
def publish(
    client: Client,
    folder_options: FolderOptions,
    folder: Annotated[Path, typer.Argument(help="The site, or with --markdown the vault.")],
    preview: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show it at an address of its own, and not as the site."),
    ] = None,
    expect: Expect = None,
    sequence: Annotated[
        int | None,
        typer.Option(min=0, max=2**53 - 1, help="Fail if a higher number has been published."),
    ] = None,
    label: Label = None,
    commit: Annotated[
        str | None,
        typer.Option(metavar="SHA", help="What was built.", show_default="the CI's or checkout's"),
    ] = None,
    markdown: Annotated[
        bool | None, typer.Option(help="Have the server render the folder's notes.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The site's title.")] = None,
    options: Annotated[
        Path | None,
        typer.Option(help="With --markdown: a JSON file of options, such as selection."),
    ] = None,
    only_marked: Annotated[
        bool, typer.Option("--only-marked", help="Render only notes with `publish: true`.")
    ] = False,
    all_notes: Annotated[
        bool,
        typer.Option("--all-notes", help="Render unmarked notes too, and a generator's sources."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would change.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Upload every file again, which repairs a damaged site.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Publish a folder with a token, and print its address. Only what changed is uploaded."""
    if (options or only_marked or all_notes) and not markdown:
        raise CommandError("--options, --only-marked and --all-notes go with --markdown")
    if preview is not None and expect is not None:
        raise CommandError("--expect does not go with --preview, which leaves the revision alone")
    preview = None if preview is None else preview_name(preview)
    slug, rules, keep_assets, skip_rules, allow_no_index = folder_options
    if not (markdown or allow_no_index):
        refuse_project_root(folder)
    members = given(
        title=title, keepAssets=keep_assets or None, label=label or None, sequence=sequence
    )
    members |= given(commit=commit_of(folder, commit), project=project_of(folder))
    if preview is None:
        members |= given(sameProject=slug is None or None, allowNoIndex=allow_no_index or None)
    rules = rules._replace(data_folder=client.data.path, is_vault=bool(markdown))
    slug = slug_for(folder, slug)
    files = open_folder(
        folder, rules, allow_notes=markdown is False, skip_unsupported_rules=skip_rules
    )
    if markdown:
        from gateway.cli.client.vault import Vault, read_options

        vault = Vault(
            folder, files, read_options(options, onlyMarked=only_marked, allNotes=all_notes)
        )
        if dry_run:
            vault.dry_run(as_json)
            return
        members = vault.options | members
    publication = Publication(files, slug, "vault" if markdown else "artifact", members, fresh)
    if dry_run:
        show_changes(client, publication, as_json, preview)
    elif preview is not None:
        reply = preview_folder(client, publication, preview)
        report(reply, as_json, printable(reply["preview"]["ownUrl"] or reply["preview"]["url"]))
    else:
        receipt = publish_folder(client, publication, expect)
        prebuilt = None if markdown else files
        address = working_address(prebuilt, receipt["site"]["url"], receipt["ownUrl"])
        report(receipt, as_json, printable(address))
