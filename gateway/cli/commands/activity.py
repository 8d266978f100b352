"""`sitegate activity`."""

import shlex

import click

from gateway.cli.help import command
from gateway.cli.options import argument, json_flag, namespace_option, option, slug_of, with_client
from gateway.client.output import author, moment, note, printable, report, table, what_changed
from gateway.client.remote import Client, given


@command()
@argument("slug", "A site. By default all, and the members.", required=False, callback=slug_of)
@option("--limit N", "How many, up to 200.", type=click.IntRange(1, 200), default=50)
@option("--before CURSOR", "Go on from where an earlier list ended.")
@namespace_option
@json_flag
@with_client
def activity(
    client: Client, slug: str | None, limit: int, before: str | None, as_json: bool
) -> None:
    """Show who changed what, and when.

    It lists publications, rollbacks, deletions, previews and changes of settings, the newest first.

    sitegate activity docs
    """
    path = f"/sites/{slug}/activity" if slug else "/activity"
    reply = client.call("GET", path, params=given(limit=limit, before=before))
    rows = [["WHEN", "SITE", "ACTION", "BY", "WHAT"]]
    for event in reply["events"]:
        site, by = "" if slug else event["slug"] or "", author(event["by"])
        rows.append([moment(event["at"]), site, event["action"], by, what_changed(event)])
    report(reply, as_json, table(rows))
    if older := reply["nextBefore"]:
        note(printable(f"There are more: add --before {shlex.quote(older)}"))
