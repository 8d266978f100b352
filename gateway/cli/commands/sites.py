"""`sitegate sites`, `status` and `delete`."""

import sys

from gateway.cli.commands.versions import facts_of
from gateway.cli.declare import command, option
from gateway.cli.options import (
    CLIENT,
    EXPECT,
    JSON,
    NAMESPACE_CLIENT,
    PUBLISHING,
    SITE,
    YES,
    confirm,
)
from gateway.client import output
from gateway.client.output import note, printable, report, size, table, working_address
from gateway.client.pending import PendingChange
from gateway.client.remote import Client, Remote, given
from gateway.errors import CommandError
from gateway.site.contract import CONTRACT


@command()
async def sites(
    everywhere: bool = option("--all", "For the operator: list every namespace's sites."),
    as_json: bool = JSON,
    client: Client = NAMESPACE_CLIENT,
) -> None:
    """List the sites, with their addresses and the space they take.

    STORED is all that a site occupies, old versions included. So a deleted site is listed until
    its versions have been collected.

    sitegate sites --all
    """
    async with client.connect("" if everywhere else client.key8) as remote:
        reply = await remote.whole("/inventory", "sites")
    rows: list[list[object]] = [["SITE", "VERSION", "STATE", "CHANGED", "BY", "STORED", "ADDRESS"]]
    for site in reply["sites"]:
        name = f"{site['key8']}/{site['slug']}" if everywhere else site["slug"]
        if site["damaged"]:
            note(printable(f"{name} is damaged: {site['damaged']}"))
        state = "private" * site["protected"] if site["status"] == "live" else site["status"]
        change = output.moment(site["updatedAt"]), output.author(site["updatedBy"])
        stored = size(site["storedBytes"])
        rows.append([name, site["revision"] or "-", state, *change, stored, site["workingUrl"]])
    if not reply["sites"]:
        note("There is no site" + (_in_namespace(client, reply["key8"]) if reply["key8"] else "."))
    if reply["sites"] or as_json:
        # The members of the API's `GET /sites`, which programs may look for.
        report({"contract": CONTRACT, "truncated": False} | reply, as_json, table(rows))


@command()
async def status(
    slug: str = SITE,
    operation: str | None = option("--operation ID", "Show whether this operation committed."),
    as_json: bool = JSON,
    client: Client = CLIENT,
) -> None:
    """Show what is live at a site, and its settings.

    It also succeeds for a site that is deleted, or has never been published.
    """
    async with client.session() as remote:
        reply = await remote.site(slug, **given(operation=operation))
        if "operation" in reply:
            facts = reply["operation"] | given(currentRevision=reply.get("currentRevision"))
            report(reply, as_json, table([*facts.items()]))
            return
        row = (await remote.call("GET", f"/inventory/{slug}"))["site"]
        facts = {"status": row["status"] + ", with a password" * row["protected"]}
        if site := reply.get("site"):
            [live] = (await remote.versions(slug, limit=1, before=site["revision"] + 1))["versions"]
            facts |= given(address=working_address(live), title=site.get("title")) | facts_of(live)
        else:
            facts["revision"] = row["revision"]
    if row["status"] == "never published":
        note(f"{slug!r} has never been published{_in_namespace(client, row['key8'])}")
    facts |= given(
        domains=", ".join(row["domains"]) or None,
        versions=f"{row['versions']:,d} (keeps {output.policy_text(row['retention'])})",
        previews=row["previews"] or None,
        stored=size(row["storedBytes"]),
    )
    report(row | reply, as_json, table([*facts.items()]))


@command()
async def delete(
    slug: str = SITE,
    expect: int | None = EXPECT,
    yes: bool = YES,
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Take a site down.

    Its versions stay, so `sitegate rollback` brings it back. Its slug can also be published again.
    If it has domains or previews, it names them, and asks.
    """
    row = (await remote.call("GET", f"/inventory/{slug}"))["site"]
    change = PendingChange(remote, slug)
    if not ((row["revision"] and row["digest"]) or change.earlier):
        reason = row["damaged"] or f"no site is live at {slug!r}"
        raise CommandError(printable(reason))  # A mistyped slug would use up a slot.
    previews = await remote.previews(slug) if row["previews"] else {}
    for what, names in {"show nothing": row["domains"], "end for good": previews}.items():
        if names:
            note(printable(f"These will {what}: {', '.join(names)}"))
    if (row["domains"] or previews) and not yes and sys.stdin.isatty():
        confirm(f"Delete {slug}?")
    receipt = await change.make("DELETE", {}, present=row["revision"], expect=expect)
    report(receipt, as_json, f"Deleted {slug} at revision {receipt['revision']:d}")
    note(output.A_MINUTE)


def _in_namespace(client: Client, key8: str) -> str:
    others = " `sitegate sites --all` lists every namespace." * client.is_operator()
    return printable(f" in the namespace {key8}.{others}")
