"""`sitegate versions`, `rollback` and `patch`."""

from typing import Annotated

import typer

from gateway.cli.options import AsJson, Data, Expect, Label, Slug, Url, given, repeated

_VERSION = "A version's number or id."


def versions(
    slug: Slug,
    version: Annotated[
        str | None, typer.Argument(help=f"{_VERSION} Shows its content, and a preview link.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100, help="How many to list.")] = 20,
    before: Annotated[
        int | None, typer.Option(min=1, metavar="NUMBER", help="List only older versions.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """List a site's versions, newest first, or show one."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.history import list_versions, show_version

    settings = ClientSettings(**given(url=url, data=data))
    if version is None:
        list_versions(settings, slug, given(limit=limit, before=before), as_json)
    else:
        show_version(settings, slug, version, as_json)


def rollback(
    slug: Slug,
    version: Annotated[
        str | None, typer.Argument(help=_VERSION, show_default="the one before the live one")
    ] = None,
    expect: Expect = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Make an earlier version live again, also after a delete. Nothing is uploaded."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.history import roll_back

    roll_back(ClientSettings(**given(url=url, data=data)), slug, version, expect, as_json)


def patch(
    slug: Slug,
    disable: Annotated[list[str] | None, repeated("ID", "Switch a snippet off.")] = None,
    enable: Annotated[list[str] | None, repeated("ID", "Switch a snippet on.")] = None,
    code: Annotated[list[str] | None, repeated("ID=FILE", "Replace a snippet's code.")] = None,
    style: Annotated[
        list[str] | None,
        repeated("ID.PROPERTY=VALUE", "Set a style's property; no value removes it."),
    ] = None,
    label: Label = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Publish without asking.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Change snippets or styles of the live site, after a preview. Its files and draft stay."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.edits import parse_edits
    from gateway.cli.patching import patch_site

    edits = parse_edits(disable or (), enable or (), code or (), style or ())
    settings = ClientSettings(**given(url=url, data=data))
    patch_site(settings, slug, edits, label, ask=not yes, as_json=as_json)
