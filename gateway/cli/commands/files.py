"""`sitegate diff` and `pull`."""

import re
from pathlib import Path

from gateway.cli.declare import argument, command, option
from gateway.cli.options import JSON, REMOTE, SITE
from gateway.client.download import RemoteVersion, patches, pull_into
from gateway.client.output import note, progress_bars, report, result, table, totals
from gateway.client.remote import Refused, Remote, preview_name
from gateway.errors import CommandError
from gateway.site.contract import OPERATION_ID

_NAME = "A version's number or id, or a preview's name."
_VERSION = re.compile(f"[0-9]+|{OPERATION_ID}")


@command()
async def diff(
    slug: str = SITE,
    old: str | None = argument("A", _NAME, required=False),
    new: str | None = argument("B", _NAME, required=False),
    patch: bool = option("--patch", "Show how their text differs."),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """List the files that differ between versions or previews.

    With A and B, it goes from A to B. With only a version, it goes from that to the live one. With
    only a preview, it shows what promoting that would change, and with neither, what the live
    version changed. If a name could be either, write version:12 or preview:12.

    sitegate diff docs pr-12 --patch
    """
    if patch and as_json:
        raise CommandError("--patch does not go with --json")
    sides = await _sides(remote, slug, old, new)
    before, after = (RemoteVersion(remote, slug, name) for name in sides)
    changes = await after.changes_since(before)
    if patch:
        async for _, text in patches(before, after, changes):
            result(text.removesuffix("\n"))
    elif as_json or changes:
        rows = [(each["change"], each["path"]) for each in changes]
        report({"changes": changes}, as_json, table(rows))
    if not changes:
        note("No file differs.")


@command()
async def pull(
    slug: str = SITE,
    folder: Path = argument("FOLDER", "A new or empty folder.", type=Path),
    version: str | None = option("--version NAME", _NAME, show_default="the live one"),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """Download a version or a preview.

    The files are as they were published, without snippets, styles or kept assets. If a name could
    be either, write version:12 or preview:12.

    sitegate pull docs copy --version 12
    """
    if folder.exists() and any(folder.iterdir()):  # noqa: ASYNC240
        raise CommandError(f"{folder} is not empty: pull into a new folder")
    if version is None:
        version = f"version:{await remote.live_revision(slug)}"
    wanted = await _resolved(remote, slug, version)
    with progress_bars() as progress:
        pulled = await pull_into(folder, RemoteVersion(remote, slug, wanted, "build"), progress)
    kind, _, name = wanted.partition(":")
    facts = {"version": name, "files": len(pulled.files), "bytes": pulled.size}
    report(facts, as_json, f"Pulled {kind} {name} {totals(pulled)}")


async def _sides(remote: Remote, slug: str, old: str | None, new: str | None) -> list[str]:
    names = [await _resolved(remote, slug, text) for text in (old, new) if text is not None]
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
