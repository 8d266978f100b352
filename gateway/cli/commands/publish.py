"""`sitegate publish`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.client.addresses import working_address
from gateway.cli.client.folder import open_folder, slug_for
from gateway.cli.client.publish import preview_folder, publish_folder
from gateway.cli.client.remote import Client, given
from gateway.cli.options import (
    FOLLOW_LINKS_HELP,
    INCLUDE_HIDDEN_HELP,
    KEEP_ASSETS_HELP,
    SKIP_RULES_HELP,
    SLUG_HELP,
    AsJson,
    Expect,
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
    markdown: Annotated[
        bool | None, typer.Option(help="Have the server render the folder's notes.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The site's title.")] = None,
    options: Annotated[
        Path | None,
        typer.Option(help="With --markdown: a JSON file of options, such as selection."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --markdown: only list what would be public.")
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
    if (options or dry_run) and not markdown:
        raise CommandError(f"{'--options' if options else '--dry-run'} goes with --markdown")
    members = given(title=title, keepAssets=keep_assets)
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
    if preview is not None:
        reply = preview_folder(
            client, files, slug, preview, "vault" if markdown else "artifact", members, fresh=fresh
        )
        report(reply, as_json, printable(reply["preview"]["ownUrl"] or reply["preview"]["url"]))
        return
    receipt = publish_folder(
        client, files, slug, "vault" if markdown else "artifact", members, expect, fresh=fresh
    )
    address = working_address(
        None if markdown else files, receipt["site"]["url"], receipt["ownUrl"]
    )
    report(receipt, as_json, printable(address))
