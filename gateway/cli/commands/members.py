"""`sitegate member`. These are a namespace owner's, and need only that token."""

import re
from collections.abc import Sequence

from gateway.cli.help import Group
from gateway.cli.options import argument, json_flag, namespace_option, option, slug_of, with_client
from gateway.client.output import moment, note, printable, report, table
from gateway.client.remote import Client, given
from gateway.errors import CommandError

member = Group(help="Give others tokens for your sites, with fewer rights.")


@member.command()
@argument("label", "Who or what the token is for.")
@option(
    "--scope SCOPE",
    "sites:read, draft:write, preview:write or publish:write.",
    multiple=True,
    required=True,
)
@option("--site SLUG", "Allow nothing on any other site.", callback=slug_of)
@namespace_option
@json_flag
@with_client
def add(client: Client, label: str, scope: Sequence[str], site: str | None, as_json: bool) -> None:
    """Print a new token for your sites.

    Every command needs sites:read, except `publish --preview` and `previews --delete`, which need
    only preview:write. Changing what is live needs publish:write too.

    sitegate member add CI --scope sites:read --scope publish:write
    """
    reply = client.call("POST", "/members", json=given(label=label, scopes=scope, site=site))
    note(printable(f"The token of member {reply['member']['id']} is shown only once."))
    report(reply, as_json, printable(reply["token"]))


@member.command("list")
@namespace_option
@json_flag
@with_client
def list_members(client: Client, as_json: bool) -> None:
    """List the member tokens, by ids that are not secret."""
    reply, rows = client.call("GET", "/members"), []
    for each in reply["members"]:
        scopes = "revoked" if each["revoked"] else ",".join(each["scopes"])
        created = moment(each["createdAt"])
        rows.append([each["id"], scopes, each["site"] or "all", created, each["label"]])
    report(reply, as_json, table([["ID", "SCOPES", "SITE", "CREATED", "LABEL"], *rows]))


@member.command()
@argument("which", "An id from the list.", metavar="ID")
@namespace_option
@json_flag
@with_client
def revoke(client: Client, which: str, as_json: bool) -> None:
    """Refuse a member's token from now on."""
    if not re.fullmatch("[0-9a-f]+", which):
        raise CommandError("give an id from `sitegate member list`")
    report(client.call("DELETE", f"/members/{which}"), as_json, f"Revoked {which}")
