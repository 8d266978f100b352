"""`sitegate member`. These are a namespace owner's, and need only that token."""

import re
from collections.abc import Sequence

from gateway.cli.declare import argument, command, option
from gateway.cli.help import Group
from gateway.cli.options import JSON, NAMESPACE_REMOTE, slug_of
from gateway.client.output import moment, note, printable, report, table
from gateway.client.remote import Remote, given
from gateway.errors import CommandError

member = Group(help="Give others tokens for your sites, with fewer rights.")

_SCOPES = "sites:read, draft:write, preview:write or publish:write."


@command(member)
async def add(
    label: str = argument("LABEL", "Who or what the token is for."),
    scopes: Sequence[str] = option("--scope SCOPE", _SCOPES, multiple=True, required=True),
    site: str | None = option("--site SLUG", "Allow nothing on any other site.", callback=slug_of),
    as_json: bool = JSON,
    remote: Remote = NAMESPACE_REMOTE,
) -> None:
    """Print a new token for your sites.

    Every command needs sites:read, except `publish --preview` and `previews --delete`, which need
    only preview:write. Changing what is live needs publish:write too.

    sitegate member add CI --scope sites:read --scope publish:write
    """
    reply = await remote.call("POST", "/members", json=given(label=label, scopes=scopes, site=site))
    note(printable(f"The token of member {reply['member']['id']} is shown only once."))
    report(reply, as_json, printable(reply["token"]))


@command(member, "list")
async def list_members(as_json: bool = JSON, remote: Remote = NAMESPACE_REMOTE) -> None:
    """List the member tokens, by ids that are not secret."""
    reply, rows = await remote.call("GET", "/members"), []
    for each in reply["members"]:
        scopes = "revoked" if each["revoked"] else ",".join(each["scopes"])
        created = moment(each["createdAt"])
        rows.append([each["id"], scopes, each["site"] or "all", created, each["label"]])
    report(reply, as_json, table([["ID", "SCOPES", "SITE", "CREATED", "LABEL"], *rows]))


@command(member)
async def revoke(
    which: str = argument("ID", "An id from the list."),
    as_json: bool = JSON,
    remote: Remote = NAMESPACE_REMOTE,
) -> None:
    """Refuse a member's token from now on."""
    if not re.fullmatch("[0-9a-f]+", which):
        raise CommandError("give an id from `sitegate member list`")
    report(await remote.call("DELETE", f"/members/{which}"), as_json, f"Revoked {which}")
