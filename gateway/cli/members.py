"""`sitegate member`. These are a namespace owner's, and need only that token."""

import re
from typing import Annotated, Any

import typer

from gateway.cli.options import AsJson, Data, Url, given, repeated

commands = typer.Typer(help="Share a namespace, with fewer rights.", no_args_is_help=True)


@commands.command()
def add(
    label: Annotated[str, typer.Argument(help="Who or what the token is for.")],
    scope: Annotated[list[str], repeated("SCOPE", "sites:read, draft:write or publish:write.")],
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Print a new token for this token's sites."""
    from gateway.cli.output import note, printable, report

    reply = _call(given(url=url, data=data), "POST", "", {"label": label, "scopes": scope})
    note(printable(f"The token of member {reply['member']['id']} is shown only once."))
    report(reply, as_json, printable(reply["token"]))


@commands.command("list")
def list_members(as_json: AsJson = False, url: Url = None, data: Data = None) -> None:
    """List the member tokens, by ids that are not secret."""
    from gateway.cli.output import report, table

    reply, rows = _call(given(url=url, data=data), "GET", ""), []
    for each in reply["members"]:
        scopes = "revoked" if each["revoked"] else ",".join(each["scopes"])
        rows.append([each["id"], scopes, each["createdAt"], each["label"]])
    report(reply, as_json, table([["ID", "SCOPES", "CREATED", "LABEL"], *rows]))


@commands.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="ID", help="An id from the list.")],
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Refuse a member's token from now on."""
    from gateway.cli.mistakes import CommandError
    from gateway.cli.output import report

    if not re.fullmatch("[0-9a-f]+", which):
        raise CommandError("give an id from `sitegate member list`")
    report(_call(given(url=url, data=data), "DELETE", f"/{which}"), as_json, f"Revoked {which}")


def _call(client: dict[str, Any], method: str, path: str, body: object = None) -> dict[str, Any]:
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.remote import with_remote

    settings = ClientSettings(**client)
    return with_remote(settings, lambda remote: remote.call(method, f"/members{path}", json=body))
