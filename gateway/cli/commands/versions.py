"""`sitegate versions` and `rollback`."""

from click import IntRange

from gateway.cli.declare import argument, command, option
from gateway.cli.options import EXPECT, JSON, PUBLISHING, REMOTE, SITE
from gateway.client import output
from gateway.client.output import moment, note, note_issues, report, report_release, size, table
from gateway.client.pending import PendingChange
from gateway.client.remote import Json, Remote, given
from gateway.errors import CommandError

_VERSION = argument("VERSION", "A version's number or id.", required=False)


@command()
async def versions(
    slug: str = SITE,
    version: str | None = _VERSION,
    limit: int = option("--limit N", "How many, up to 100.", type=IntRange(1, 100), default=20),
    before: int | None = option("--before NUMBER", "List only those before it.", type=IntRange(1)),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """List a site's versions, or show one with a link to it.

    The newest comes first. "as in 2" marks one that has the same files as version 2.
    """
    if version is not None:
        _show_version(await remote.version(slug, version), as_json)
        return
    reply = await remote.versions(slug, **given(limit=limit, before=before))
    if not (reply["versions"] or before):
        raise CommandError(f"nothing has been published at {slug!r}")
    _list_versions(reply, as_json)


@command()
async def rollback(
    slug: str = SITE,
    version: str | None = _VERSION,
    expect: int | None = EXPECT,
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Make an earlier version live again.

    By default that is the newest one that differs from what is live, and another rollback goes
    further back. It becomes a new version, so nothing is lost.

    sitegate rollback docs
    sitegate rollback docs 12
    """
    change, present, route = PendingChange(remote, slug), await remote.revision(slug), "/rollback"
    if version is not None:
        route = f"/versions/{(await remote.version(slug, version))['version']['id']}/restore"
    receipt = await change.make("POST", {}, route=route, present=present, expect=expect)
    old, new = receipt["version"]["restores"], receipt["site"]["revision"]
    report_release(receipt, as_json, f"Restored version {old or version} as version {new}")


def _list_versions(reply: Json, as_json: bool) -> None:
    oldest = {each["servedArtifact"]: each["versionNumber"] for each in reply["versions"]}
    rows: list[list[object]] = [["", "VERSION", "PUBLISHED", "FILES", "COMMIT", "BY", "LABEL"]]
    for each in reply["versions"]:
        number, twin = each["versionNumber"], oldest[each["servedArtifact"]]
        files = f"{each['files']:,d}" if twin == number else f"as in {twin}"
        origin = (each["commit"] or "")[: output.SHORT_DIGITS], each["publishedBy"]
        label = each["label"] or ("" if each["action"] == "publish" else f"({each['action']})")
        rows.append([_state_of(each), number, moment(each["publishedAt"]), files, *origin, label])
    report(reply, as_json, table(rows))
    if older := reply["nextBefore"]:
        note(f"There are more: add --before {older:d}")


def _state_of(version: Json) -> str:
    states = {"active": "live", "expired": "expired", "damaged": "damaged"}
    return next((state for member, state in states.items() if version[member]), "")


def facts_of(version: Json) -> Json:
    """Returns what a person wants to know of a version, under plain names."""
    return given(
        version=version["versionNumber"],
        published=moment(version["publishedAt"]),
        by=version["publishedBy"],
        label=version["label"],
        commit=version["commit"],
        sequence=version["sequence"],
        files=f"{version['files']:,d} ({size(version['bytes'])})",
    )


def _show_version(reply: Json, as_json: bool) -> None:
    version, snapshot = reply["version"], reply["version"]["snapshot"]
    facts = {"status": _state_of(version) or "kept"} | facts_of(version)
    rows = [*facts.items(), ("action", version["action"]), ("id", version["id"])]
    for snippet in snapshot.get("codeSnippets", []):
        state = "on" if snippet["enabled"] else "off"
        rows.append(("snippet", f"{snippet['id']} ({snippet['slot']}, {state})"))
    for each in snapshot.get("styleClasses", []):
        style = " ".join(f"{name}={value}" for name, value in each["style"].items())
        rows.append(("style", f"{each['id']} (.{each['targetKind']}) {style}"))
    if link := reply["urls"]["workingPreviewUrl"]:
        rows.append(("preview", link))
    report(reply, as_json, table(rows))
    note_issues(reply["qualityReport"])
