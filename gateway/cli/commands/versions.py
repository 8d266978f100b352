"""`sitegate versions` and `rollback`."""

import click

from gateway.cli.help import command
from gateway.cli.options import (
    argument,
    expect_option,
    json_flag,
    option,
    site_argument,
    with_client,
)
from gateway.client.output import (
    SHORT_DIGITS,
    moment,
    note,
    note_issues,
    report,
    report_release,
    size,
    table,
)
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote, given
from gateway.errors import CommandError

_VERSION = "A version's number or id."


@command()
@site_argument
@argument("version", f"{_VERSION} Show its details, and a link to it.", required=False)
@option("--limit N", "How many, up to 100.", type=click.IntRange(1, 100), default=20)
@option("--before NUMBER", "List only those before it.", type=click.IntRange(1))
@json_flag
@with_client
def versions(
    client: Client, slug: str, version: str | None, limit: int, before: int | None, as_json: bool
) -> None:
    """List a site's versions, or show one.

    The newest comes first. "as in 2" marks one that has the same files as version 2.
    """
    if version is None:
        _list_versions(client, slug, given(limit=limit, before=before), as_json)
    else:
        _show_version(client, slug, version, as_json)


@command()
@site_argument
@argument("version", _VERSION, required=False)
@expect_option
@json_flag
@with_client
def rollback(
    client: Client, slug: str, version: str | None, expect: int | None, as_json: bool
) -> None:
    """Make an earlier version live again.

    By default that is the newest one that differs from what is live, and another rollback goes
    further back. It becomes a new version, so nothing is lost.

    sitegate rollback docs
    sitegate rollback docs 12
    """

    async def restore(remote: Remote) -> Json:
        change, present, route = Change(remote, slug), await remote.revision(slug), "/rollback"
        if version:
            route = f"/versions/{(await remote.version(slug, version))['version']['id']}/restore"
        return await change.make("POST", {}, route=route, present=present, expect=expect)

    receipt = client.run(restore, needs="publish:write")
    old, new = receipt["version"]["restores"], receipt["site"]["revision"]
    report_release(receipt, as_json, f"Restored version {old or version} as version {new}")


def _list_versions(client: Client, slug: str, query: Json, as_json: bool) -> None:
    reply = client.run(lambda remote: remote.versions(slug, **query))
    if not (reply["versions"] or "before" in query):
        raise CommandError(f"nothing has been published at {slug!r}")
    oldest = {each["servedArtifact"]: each["versionNumber"] for each in reply["versions"]}
    rows: list[list[object]] = [["", "VERSION", "PUBLISHED", "FILES", "COMMIT", "BY", "LABEL"]]
    for each in reply["versions"]:
        number, twin = each["versionNumber"], oldest[each["servedArtifact"]]
        files = f"{each['files']:,d}" if twin == number else f"as in {twin}"
        origin = (each["commit"] or "")[:SHORT_DIGITS], each["publishedBy"] or ""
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


def _show_version(client: Client, slug: str, name: str, as_json: bool) -> None:
    reply = client.run(lambda remote: remote.version(slug, name))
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
