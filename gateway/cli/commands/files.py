"""`sitegate diff` and `pull`."""

import re
from pathlib import Path

from gateway.cli.help import command
from gateway.cli.options import argument, flag, json_flag, option, site_argument, with_client
from gateway.client.download import Stored, patches, pull_into
from gateway.client.output import note, progress_bars, report, result, table
from gateway.client.remote import Client, Json, Refused, Remote, preview_name
from gateway.errors import CommandError
from gateway.site.artifact import Artifact
from gateway.site.contract import OPERATION_ID

_NAME = "A version's number or id, or a preview's name."
_VERSION = re.compile(f"[0-9]+|{OPERATION_ID}")


@command()
@site_argument
@argument("old", _NAME, required=False, metavar="A")
@argument("new", _NAME, required=False, metavar="B")
@flag("--patch", "Show how their text differs.")
@json_flag
@with_client
def diff(
    client: Client, slug: str, old: str | None, new: str | None, patch: bool, as_json: bool
) -> None:
    """List the files that differ between versions or previews.

    With A and B, it goes from A to B. With only a version, it goes from that to the live one. With
    only a preview, it shows what promoting that would change, and with neither, what the live
    version changed. If a name could be either, write version:12 or preview:12.

    sitegate diff docs pr-12 --patch
    """

    async def compare(remote: Remote) -> list[Json]:
        before, after = (
            Stored(remote, slug, name) for name in await _sides(remote, slug, old, new)
        )
        changes = await after.changes_since(before)
        if patch:
            async for _, text in patches(before, after, changes):
                result(text.removesuffix("\n"))
        return changes

    if patch and as_json:
        raise CommandError("--patch does not go with --json")
    changes = client.run(compare)
    if as_json or (changes and not patch):
        rows = [(each["change"], each["path"]) for each in changes]
        report({"changes": changes}, as_json, table(rows))
    if not changes:
        note("No file differs.")


@command()
@site_argument
@argument("folder", "A new or empty folder.", type=Path)
@option("--version NAME", _NAME, show_default="the live one")
@json_flag
@with_client
def pull(client: Client, slug: str, folder: Path, version: str | None, as_json: bool) -> None:
    """Download a version or a preview.

    The files are as they were published, without snippets, styles or kept assets. If a name could
    be either, write version:12 or preview:12.

    sitegate pull docs copy --version 12
    """
    if folder.exists() and any(folder.iterdir()):
        raise CommandError(f"{folder} is not empty: pull into a new folder")

    async def download(remote: Remote) -> tuple[str, Artifact]:
        name = await _resolved(
            remote, slug, version or f"version:{await remote.live_revision(slug)}"
        )
        return name, await pull_into(folder, Stored(remote, slug, name, "build"), progress)

    with progress_bars() as progress:
        resolved, pulled = client.run(download)
    kind, _, name = resolved.partition(":")
    facts = {"version": name, "files": len(pulled.files), "bytes": pulled.size}
    report(
        facts,
        as_json,
        f"Pulled {kind} {name} (files: {len(pulled.files):,}, bytes: {pulled.size:,})",
    )


async def _sides(remote: Remote, slug: str, old: str | None, new: str | None) -> list[str]:
    names = [await _resolved(remote, slug, text) for text in (old, new) if text]
    if len(names) == 2:
        return names
    live = await remote.live_revision(slug)
    if not names:
        for earlier in (await remote.versions(slug, limit=1, before=live))["versions"]:
            return [f"version:{earlier['id']}", f"version:{live}"]
        raise CommandError(f"{slug!r} has no earlier version")
    sides = [names[0], f"version:{live}"]
    return sides if names[0].startswith("version:") else sides[::-1]


async def _resolved(remote: Remote, slug: str, text: str) -> str:
    """Returns `version:…` or `preview:…`. It refuses a name that is both."""
    if text.startswith("version:"):
        return text
    name = preview_name(text)
    if _VERSION.fullmatch(text):
        if name not in await remote.previews(slug):
            return f"version:{text}"
        try:
            await remote.version(slug, text)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        else:
            raise CommandError(
                f"{text} is both a version and a preview: write version:{text} or preview:{text}"
            )
    return f"preview:{name}"
