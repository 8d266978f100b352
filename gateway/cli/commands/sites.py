"""`sitegate sites`, `status` and `delete`."""

from gateway.cli.commands.versions import facts_of
from gateway.cli.help import command
from gateway.cli.options import (
    confirm,
    expect_option,
    flag,
    json_flag,
    namespace_option,
    option,
    site_argument,
    with_client,
    yes_flag,
)
from gateway.client.output import (
    A_MINUTE,
    author,
    moment,
    note,
    policy_text,
    printable,
    report,
    size,
    table,
    working_address,
)
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote, given
from gateway.errors import CommandError
from gateway.site.contract import CONTRACT


@command()
@flag("--all", "For the operator: list every namespace's sites.", "everywhere")
@namespace_option
@json_flag
@with_client
def sites(client: Client, everywhere: bool, as_json: bool) -> None:
    """List the sites, with their addresses and the space they take.

    STORED is all that a site occupies, old versions included. So a deleted site is listed until
    its versions have been collected.

    sitegate sites --all
    """

    async def list_all(remote: Remote) -> Json:
        pages = [page async for page in remote.pages("/inventory", "after")]
        return pages[-1] | {"sites": [site for page in pages for site in page["sites"]]}

    client.key8 = "" if everywhere else client.key8
    reply = client.run(list_all)
    rows: list[list[object]] = [["SITE", "VERSION", "STATE", "CHANGED", "BY", "STORED", "ADDRESS"]]
    for site in reply["sites"]:
        name = f"{site['key8']}/{site['slug']}" if everywhere else site["slug"]
        if site["damaged"]:
            note(printable(f"{name} is damaged: {site['damaged']}"))
        state = "private" * site["protected"] if site["status"] == "live" else site["status"]
        change = moment(site["updatedAt"]), author(site["updatedBy"])
        stored = size(site["storedBytes"])
        rows.append([name, site["revision"] or "-", state, *change, stored, site["workingUrl"]])
    if not reply["sites"]:
        note("There is no site" + (_in_namespace(client, reply["key8"]) if reply["key8"] else "."))
    if reply["sites"] or as_json:
        # The members of the API's `GET /sites`, which programs may look for.
        report({"contract": CONTRACT, "truncated": False} | reply, as_json, table(rows))


@command()
@site_argument
@option("--operation ID", "Show whether this operation committed.")
@json_flag
@with_client
def status(client: Client, slug: str, operation: str | None, as_json: bool) -> None:
    """Show what is live at a site, and its settings.

    It also succeeds for a site that is deleted, or has never been published.
    """

    async def look(remote: Remote) -> tuple[Json, Json]:
        reply = await remote.site(slug, **given(operation=operation))
        if "operation" in reply:
            return reply, reply["operation"] | given(currentRevision=reply.get("currentRevision"))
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
            versions=f"{row['versions']:,d} (keeps {policy_text(row['retention'])})",
            previews=row["previews"] or None,
            stored=size(row["storedBytes"]),
        )
        return row | reply, facts

    reply, facts = client.run(look)
    report(reply, as_json, table([*facts.items()]))


@command()
@site_argument
@expect_option
@yes_flag
@json_flag
@with_client
def delete(client: Client, slug: str, expect: int | None, yes: bool, as_json: bool) -> None:
    """Take a site down.

    Its versions stay, so `sitegate rollback` brings it back. Its slug can also be published again.
    If it has domains or previews, it names them, and asks.
    """

    async def look(remote: Remote) -> tuple[Json, Json]:
        row = (await remote.call("GET", f"/inventory/{slug}"))["site"]
        if not (row["revision"] and row["digest"]) and not Change(remote, slug).earlier:
            reason = row["damaged"] or f"no site is live at {slug!r}"
            raise CommandError(printable(reason))  # A mistyped slug would use up a slot.
        return row, await remote.previews(slug) if row["previews"] else {}

    row, previews = client.run(look, needs="publish:write")
    for what, names in {"show nothing": row["domains"], "end for good": previews}.items():
        if names:
            note(printable(f"These will {what}: {', '.join(names)}"))
    if (row["domains"] or previews) and not yes:
        confirm(f"Delete {slug}?")
    receipt = client.run(
        lambda api: Change(api, slug).make("DELETE", {}, present=row["revision"], expect=expect)
    )
    report(receipt, as_json, f"Deleted {slug} at revision {receipt['revision']:d}")
    note(A_MINUTE)


def _in_namespace(client: Client, key8: str) -> str:
    others = " `sitegate sites --all` lists every namespace." * client.is_operator()
    return printable(f" in the namespace {key8}.{others}")
