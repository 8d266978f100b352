"""`sitegate sites`, `status` and `delete`."""

from typing import Annotated, Any

import typer

from gateway.cli.options import AsJson, Expect, Slug, with_client
from gateway.client.output import note, report, table
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote, given
from gateway.errors import CommandError
from gateway.site.keys import check_slug


@with_client
def sites(client: Client, as_json: AsJson = False) -> None:
    """List the token's live sites."""
    reply = client.call("GET", "/sites")
    members = ("slug", "revision", "bytes", "updatedAt", "url")
    rows = [[site.get(name, "-") for name in members] for site in reply["sites"]]
    report(reply, as_json, table([["SLUG", "REVISION", "BYTES", "UPDATED", "URL"], *rows]))
    for site in reply["sites"]:
        if "damaged" in site:
            note(f"{site['slug']} is damaged: {site['damaged']}")


@with_client
def status(
    client: Client,
    slug: Slug,
    operation: Annotated[
        str | None, typer.Option(metavar="ID", help="Show what became of this operation.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a site's revision, also when it is not live."""
    reply = client.run(lambda remote: remote.site(slug, **given(operation=operation)))
    report(reply, as_json, table(list(_facts(reply).items())))


@with_client
def delete(client: Client, slug: Slug, expect: Expect = None, as_json: AsJson = False) -> None:
    """Take a site down. Its slug can be published again."""
    check_slug(slug)

    async def take_down(remote: Remote) -> Json:
        change, found = Change(remote, slug), await remote.site(slug)
        if "site" not in found and not change.earlier:  # a mistyped slug would use up a slot
            raise CommandError(f"no site is live at {slug!r}")
        present = found.get("site", found)["revision"]
        return await change.make("DELETE", {}, present=present, expect=expect)

    receipt = client.run(take_down)
    report(receipt, as_json, f"Deleted {slug} at revision {receipt['revision']:d}")


def _facts(reply: dict[str, Any]) -> dict[str, Any]:
    if "operation" in reply:
        return dict(reply["operation"]) | given(currentRevision=reply.get("currentRevision"))
    if "site" in reply:
        return {"status": "live"} | dict(reply["site"])
    state = "deleted" if reply["deleted"] else "never published"
    return {"status": state, "revision": reply["revision"]}
