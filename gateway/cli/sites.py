"""`sitegate sites`, `status` and `delete`."""

from typing import Annotated, Any

import typer

from gateway.cli.options import AsJson, Data, Expect, Slug, Url, given


def sites(as_json: AsJson = False, url: Url = None, data: Data = None) -> None:
    """List the token's live sites."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.output import report, table
    from gateway.cli.remote import with_remote

    settings = ClientSettings(**given(url=url, data=data))
    reply = with_remote(settings, lambda remote: remote.call("GET", "/sites"))
    members = ("slug", "revision", "bytes", "updatedAt", "url")
    rows = [[site[name] for name in members] for site in reply["sites"]]
    report(reply, as_json, table([["SLUG", "REVISION", "BYTES", "UPDATED", "URL"], *rows]))


def status(
    slug: Slug,
    operation: Annotated[
        str | None, typer.Option(metavar="ID", help="Show what became of this operation.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Show a site's revision, also when it is not live."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.output import report, table
    from gateway.cli.remote import with_remote

    settings = ClientSettings(**given(url=url, data=data))
    reply = with_remote(settings, lambda remote: remote.site(slug, **given(operation=operation)))
    report(reply, as_json, table(list(_facts(reply).items())))


def delete(
    slug: Slug, expect: Expect = None, as_json: AsJson = False, url: Url = None, data: Data = None
) -> None:
    """Take a site down. Its slug can be published again."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.mistakes import CommandError
    from gateway.cli.output import report
    from gateway.cli.pending import Change
    from gateway.cli.remote import Json, Remote, with_remote
    from gateway.site.keys import check_slug

    check_slug(slug)
    settings = ClientSettings(**given(url=url, data=data))

    async def take_down(remote: Remote) -> Json:
        change, found = Change(settings, remote, slug), await remote.site(slug)
        if "site" not in found and not change.earlier:  # a mistyped slug would use up a slot
            raise CommandError(f"no site is live at {slug!r}")
        present = found.get("site", found)["revision"]
        return await change.make("DELETE", {}, present=present, expect=expect)

    receipt = with_remote(settings, take_down)
    report(receipt, as_json, f"Deleted {slug} at revision {receipt['revision']:d}")


def _facts(reply: dict[str, Any]) -> dict[str, Any]:
    if "operation" in reply:
        return dict(reply["operation"]) | given(currentRevision=reply.get("currentRevision"))
    if "site" in reply:
        return {"status": "live"} | dict(reply["site"])
    state = "deleted" if reply["deleted"] else "never published"
    return {"status": state, "revision": reply["revision"]}
