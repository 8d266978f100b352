"""`sitegate publish`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.client.addresses import working_address
from gateway.cli.client.dry_run import show_changes
from gateway.cli.client.folder import open_folder, slug_for
from gateway.cli.client.project import commit_of, project_of, refuse_project_root
from gateway.cli.client.publish import Publication, preview_folder, publish_folder
from gateway.cli.client.remote import Client, given, preview_name
from gateway.cli.options import (
    FOLLOW_LINKS_HELP,
    INCLUDE_HIDDEN_HELP,
    KEEP_ASSETS_HELP,
    SKIP_RULES_HELP,
    SLUG_HELP,
    AllowNoIndex,
    AsJson,
    Expect,
    Label,
    with_client,
)
from gateway.cli.output import printable, report
from gateway.errors import CommandError
from gateway.site_folder import FolderRules


@with_client
def publish(
    client: Client,
    folder: Annotated[Path, typer.Argument(help="The site, or with --markdown the vault.")],
    slug: Annotated[str | None, typer.Option(help=SLUG_HELP)] = None,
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
    allow_no_index: AllowNoIndex = False,
    markdown: Annotated[
        bool | None, typer.Option(help="Have the server render the folder's notes.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The site's title.")] = None,
    options: Annotated[
        Path | None,
        typer.Option(help="With --markdown: a JSON file of options, such as selection."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would change.")
    ] = False,
    include_hidden: Annotated[
        list[str] | None, typer.Option(help=INCLUDE_HIDDEN_HELP, metavar="GLOB")
    ] = None,
    follow_links: Annotated[bool, typer.Option("--follow-links", help=FOLLOW_LINKS_HELP)] = False,
    keep_assets: Annotated[
        list[str] | None, typer.Option(help=KEEP_ASSETS_HELP, metavar="GLOB")
    ] = None,
    skip_unsupported_rules: Annotated[
        bool, typer.Option("--skip-unsupported-rules", help=SKIP_RULES_HELP)
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Upload every file again, which repairs a damaged site.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Publish a folder with a token, and print its address. Only what changed is uploaded."""
    if options and not markdown:
        raise CommandError("--options goes with --markdown")
    if preview is not None and expect is not None:
        raise CommandError("--expect does not go with --preview, which leaves the revision alone")
    preview = None if preview is None else preview_name(preview)
    if not (markdown or allow_no_index):
        refuse_project_root(folder)
    members = given(title=title, keepAssets=keep_assets, label=label or None, sequence=sequence)
    members |= given(commit=commit_of(folder, commit), project=project_of(folder))
    if preview is None:
        members |= given(sameProject=slug is None or None, allowNoIndex=allow_no_index or None)
    rules = FolderRules(include_hidden or (), follow_links, client.data.path)
    slug = slug_for(folder, slug)
    files = open_folder(
        folder, rules, markdown=markdown, skip_unsupported_rules=skip_unsupported_rules
    )
    if markdown:
        from gateway.cli.client.vault import Vault, read_options

        vault = Vault(files, read_options(options) if options else {})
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
