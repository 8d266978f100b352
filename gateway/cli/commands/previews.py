"""`sitegate previews` and `promote`."""

from gateway.cli.help import command
from gateway.cli.options import (
    argument,
    expect_option,
    json_flag,
    label_option,
    no_index_flag,
    option,
    site_argument,
    with_client,
)
from gateway.client.output import SHORT_DIGITS, moment, report, report_release, table
from gateway.client.pending import Change
from gateway.client.publish import explained
from gateway.client.remote import Client, Json, Refused, Remote, given, preview_name, preview_route
from gateway.errors import CommandError


@command()
@site_argument
@option("--delete NAME", "End this preview.")
@json_flag
@with_client
def previews(client: Client, slug: str, delete: str | None, as_json: bool) -> None:
    """List a site's previews, or end one.

    `sitegate publish --preview NAME` makes one, which lasts 30 days.
    """
    if delete is not None:
        report(client.call("DELETE", preview_route(slug, delete)), as_json, f"Ended {delete}")
        return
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


@command()
@site_argument
@argument("name", "The preview's name.")
@expect_option
@option("--id ID", "Fail unless it still has this id in the list.", name="reviewed")
@label_option
@no_index_flag
@json_flag
@with_client
def promote(
    client: Client,
    slug: str,
    name: str,
    expect: int | None,
    reviewed: str | None,
    label: str | None,
    allow_no_index: bool,
    as_json: bool,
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
