"""`sitegate sites`, `status` and `delete`."""

from typing import Annotated

import typer

from gateway.cli.commands.versions import facts_of
from gateway.cli.options import AsJson, Expect, Slug, with_client
from gateway.client.output import A_MINUTE, moment, note, printable, report, table, working_address
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote, given
from gateway.errors import CommandError
from gateway.site.keys import check_slug


@with_client
def sites(client: Client, as_json: AsJson = False) -> None:
    """List the live sites, with their addresses."""
    reply = client.call("GET", "/sites")
    rows: list[list[object]] = [["SLUG", "VERSION", "PUBLISHED", "ADDRESS"]]
    for site in reply["sites"]:
        if "damaged" in site:
            note(printable(f"{site['slug']} is damaged: {site['damaged']}"))
            rows.append([site["slug"], "-", "-", site["url"]])
        else:
            rows.append(
                [site["slug"], site["revision"], moment(site["updatedAt"]), site["workingUrl"]]
            )
    report(reply, as_json, table(rows))


@with_client
def status(
    client: Client,
    slug: Slug,
    operation: Annotated[
        str | None, typer.Option(metavar="ID", help="Show whether this operation committed.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is live at a site.

    It also succeeds for a site that is deleted, or has never been published.
    """

    async def look(remote: Remote) -> tuple[Json, Json]:
        reply = await remote.site(slug, **given(operation=operation))
        if "operation" in reply:
            facts = reply["operation"] | given(currentRevision=reply.get("currentRevision"))
        elif "site" in reply:
            site = reply["site"]
            [live] = (await remote.versions(slug, limit=1, before=site["revision"] + 1))["versions"]
            reply["workingUrl"] = live["workingUrl"]
            protection = await remote.call("GET", f"/sites/{slug}/password")
            state = "live, with a password" if protection["protected"] else "live"
            facts = {"status": state, "address": working_address(live)}
            facts |= given(title=site.get("title")) | facts_of(live)
        else:
            state = "deleted" if reply["deleted"] else "never published"
            facts = {"status": state, "revision": reply["revision"]}
        return reply, facts

    reply, facts = client.run(look)
    report(reply, as_json, table([*facts.items()]))


@with_client
def delete(client: Client, slug: Slug, expect: Expect = None, as_json: AsJson = False) -> None:
    """Take a site down.

    Its versions stay, so `sitegate rollback` brings it back. Its slug can also be published again.
    """
    check_slug(slug)

    async def take_down(remote: Remote) -> Json:
        change, found = Change(remote, slug), await remote.site(slug)
        if "site" not in found and not change.earlier:  # a mistyped slug would use up a slot
            raise CommandError(f"no site is live at {slug!r}")
        present = found.get("site", found)["revision"]
        return await change.make("DELETE", {}, present=present, expect=expect)

    receipt = client.run(take_down, needs="publish:write")
    report(receipt, as_json, f"Deleted {slug} at revision {receipt['revision']:d}")
    note(A_MINUTE)
