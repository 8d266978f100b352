"""`sitegate previews` and `promote`."""

from gateway.cli.declare import argument, command, option
from gateway.cli.options import EXPECT, JSON, LABEL, PUBLISHING, REMOTE, SITE
from gateway.client.output import SHORT_DIGITS, moment, report, report_release, table
from gateway.client.pending import PendingChange
from gateway.client.remote import Remote, given, preview_name, preview_route
from gateway.errors import CommandError


@command()
async def previews(
    slug: str = SITE,
    delete: str | None = option("--delete NAME", "End this preview."),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """List a site's previews, or end one.

    `sitegate publish --preview NAME` makes one, which lasts 30 days.
    """
    if delete is not None:
        report(await remote.call("DELETE", preview_route(slug, delete)), as_json, f"Ended {delete}")
        return
    reply = await remote.call("GET", f"/sites/{slug}/previews")
    rows = [["NAME", "ID", "COMMIT", "UPDATED", "LABEL", "ADDRESS"]]
    for each in reply["previews"]:
        ids = ((each[name] or "")[:SHORT_DIGITS] for name in ("id", "commit"))
        updated = moment(each["updatedAt"])
        rows.append([each["name"], *ids, updated, each["label"], each["workingUrl"]])
    report(reply, as_json, table(rows))


@command()
async def promote(
    slug: str = SITE,
    name: str = argument("NAME", "The preview's name."),
    expect: int | None = EXPECT,
    reviewed: str | None = option("--id ID", "Fail unless it still has this id in the list."),
    label: str | None = LABEL,
    allow_no_index: bool = option("--allow-no-index", "Go on although the site gets no home page."),
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Make a preview live.

    Exactly its files become the next version. Nothing is uploaded, and the preview stays.

    sitegate promote docs pr-12
    """
    name = preview_name(name)
    change, present = PendingChange(remote, slug), await remote.revision(slug)
    body = given(label=label or None, allowNoIndex=allow_no_index or None)
    if reviewed is not None:
        body["previewId"] = await _whole_id(remote, slug, name, reviewed)
    route = f"/previews/{name}/promote"
    receipt = await change.make("POST", body, route=route, present=present, expect=expect)
    report_release(receipt, as_json, f"Promoted {name} as version {receipt['site']['revision']:d}")


async def _whole_id(remote: Remote, slug: str, name: str, start: str) -> str:
    if len(start) < SHORT_DIGITS:
        raise CommandError(f"--id takes at least {SHORT_DIGITS} digits: see `sitegate previews`")
    if (preview := (await remote.previews(slug)).get(name)) and preview["id"].startswith(start):
        return str(preview["id"])
    raise CommandError(f"no preview {name} has that id: it has ended, or been published again")
