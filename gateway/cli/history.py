"""What `sitegate versions` and `sitegate rollback` do once their options are read."""

import re

from gateway.cli.credentials import ClientSettings
from gateway.cli.mistakes import CommandError
from gateway.cli.output import note, printable, report, table
from gateway.cli.pending import Change
from gateway.cli.remote import Json, Remote, with_remote


def list_versions(settings: ClientSettings, slug: str, query: Json, as_json: bool) -> None:
    reply = with_remote(settings, lambda remote: remote.versions(slug, **query))
    if not (reply["versions"] or "before" in query):
        raise CommandError(f"nothing has been published at {slug!r}")
    members = ("versionNumber", "publishedAt", "action", "files", "label")
    rows = [
        ["live" if each["active"] else "", *(each[name] or "" for name in members)]
        for each in reply["versions"]
    ]
    report(reply, as_json, table([["", "VERSION", "PUBLISHED", "ACTION", "FILES", "LABEL"], *rows]))
    if older := reply["nextBefore"]:
        note(f"There are more: add --before {older:d}")


def show_version(settings: ClientSettings, slug: str, name: str, as_json: bool) -> None:
    reply = with_remote(settings, lambda remote: remote.version(slug, name))
    version, snapshot = reply["version"], reply["version"]["snapshot"]
    members = ("versionNumber", "id", "active", "publishedAt", "action", "label", "files", "bytes")
    rows = [[name, version[name]] for name in members if version[name] is not None]
    for snippet in snapshot.get("codeSnippets", []):
        state = "on" if snippet["enabled"] else "off"
        rows.append(["snippet", f"{snippet['id']} ({snippet['slot']}, {state})"])
    for each in snapshot.get("styleClasses", []):
        style = " ".join(f"{name}={value}" for name, value in each["style"].items())
        rows.append(["style", f"{each['id']} (.{each['targetKind']}) {style}"])
    if link := reply["urls"]["previewUrl"]:
        rows.append(["preview", link])
    report(reply, as_json, table(rows))
    note_issues(reply["qualityReport"])


def roll_back(
    settings: ClientSettings, slug: str, name: str | None, expect: int | None, as_json: bool
) -> None:
    async def restore(remote: Remote) -> tuple[Json, Json]:
        change, present = Change(settings, remote, slug), await remote.revision(slug)
        # If an interrupted rollback committed, the version before the live one is what it undid.
        resumed = change.earlier and re.fullmatch("/versions/(.+)/restore", change.earlier.route)
        wanted = name or (resumed[1] if resumed else await _previous(remote, slug, present))
        version = (await remote.version(slug, wanted))["version"]
        route = f"/versions/{version['id']}/restore"
        return version, await change.make("POST", {}, route=route, present=present, expect=expect)

    old, receipt = with_remote(settings, restore)
    note(f"Restored version {old['versionNumber']:d} as version {receipt['site']['revision']:d}")
    report(receipt, as_json, printable(receipt["site"]["url"]))


def note_issues(quality: Json | None) -> None:
    for issue in quality["issues"] if quality else ():
        note(printable(f"{issue['severity']}: {issue['title']}. {issue['detail']}"))
    if quality and quality["omittedIssues"]:
        note(f"and {quality['omittedIssues']:,d} more")


async def _previous(remote: Remote, slug: str, present: int) -> str:
    for version in (await remote.versions(slug, limit=1, before=max(present, 1)))["versions"]:
        return str(version["id"])
    raise CommandError(f"{slug!r} has no earlier version")
