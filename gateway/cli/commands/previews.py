"""`sitegate previews` and `promote`."""

from typing import Annotated

import typer

from gateway.cli.options import AllowNoIndex, AsJson, Expect, Label, Slug, with_client
from gateway.client.output import SHORT_DIGITS, moment, report, report_release, table
from gateway.client.pending import Change
from gateway.client.publish import explained
from gateway.client.remote import (
    Client,
    Json,
    Refused,
    Remote,
    given,
    preview_name,
    preview_route,
)
from gateway.errors import CommandError
from gateway.site.keys import check_slug


@with_client
def previews(
    client: Client,
    slug: Slug,
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="End this preview.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a site's previews, or end one.

    `sitegate publish --preview NAME` makes one, which lasts 30 days.
    """
    if delete is not None:
        report(client.call("DELETE", preview_route(slug, delete)), as_json, f"Ended {delete}")
        return
    check_slug(slug)
    reply = client.call("GET", f"/sites/{slug}/previews")
    rows = [
        [
            each["name"],
            *((each[name] or "")[:SHORT_DIGITS] for name in ("id", "commit")),
            moment(each["updatedAt"]),
            each["label"] or "",
            each["workingUrl"],
        ]
        for each in reply["previews"]
    ]
    report(reply, as_json, table([["NAME", "ID", "COMMIT", "UPDATED", "LABEL", "ADDRESS"], *rows]))


@with_client
def promote(
    client: Client,
    slug: Slug,
    name: Annotated[str, typer.Argument(help="The preview's name.")],
    expect: Expect = None,
    reviewed: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Fail unless it still has this id in the list."),
    ] = None,
    label: Label = None,
    allow_no_index: AllowNoIndex = False,
    as_json: AsJson = False,
) -> None:
    """Make a preview live.

    Exactly its files become the next version. Nothing is uploaded, and the preview stays.

    sitegate promote docs pr-12
    """
    name = preview_name(name)

    async def make_live(remote: Remote) -> Json:
        change, present = Change(remote, slug), await remote.revision(slug)
        body = given(label=label or None, allowNoIndex=allow_no_index or None)
        if reviewed is not None:
            body["previewId"] = await _whole_id(remote, slug, name, reviewed)
        route = f"/previews/{name}/promote"
        try:
            return await change.make("POST", body, route=route, present=present, expect=expect)
        except Refused as refusal:
            raise explained(refusal, slug) from None

    receipt = client.run(make_live, needs="publish:write")
    report_release(receipt, as_json, f"Promoted {name} as version {receipt['site']['revision']:d}")


async def _whole_id(remote: Remote, slug: str, name: str, start: str) -> str:
    if len(start) < SHORT_DIGITS:
        raise CommandError(f"--id takes at least {SHORT_DIGITS} digits: see `sitegate previews`")
    if (preview := (await remote.previews(slug)).get(name)) and preview["id"].startswith(start):
        return str(preview["id"])
    raise CommandError(f"no preview {name} has that id: it has ended, or been published again")
