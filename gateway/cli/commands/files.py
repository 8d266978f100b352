"""`sitegate diff` and `pull`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import AsJson, Slug, with_client
from gateway.client.download import Stored, patches, pull_into
from gateway.client.output import note, progress_bars, report, result, table
from gateway.client.remote import Client, Json, Remote, preview_name
from gateway.errors import CommandError
from gateway.site.contract import OPERATION_ID

_NAME = "A version's number or id, or a preview's name."
_VERSION = re.compile(f"[0-9]+|{OPERATION_ID}")


@with_client
def diff(
    client: Client,
    slug: Slug,
    old: Annotated[str | None, typer.Argument(metavar="[A]", help=_NAME)] = None,
    new: Annotated[str | None, typer.Argument(metavar="[B]", help=_NAME)] = None,
    patch: Annotated[bool, typer.Option("--patch", help="Show how their text differs.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the files that differ from A to B.

    With only a version, it compares that to the live one. With only a preview, it compares the
    live version to that. With neither, it shows what the live version changed.
    """

    async def compare(remote: Remote) -> list[Json]:
        before, after = (
            Stored(remote, slug, name) for name in await _sides(remote, slug, old, new)
        )
        changes = await after.changes_since(before)
        if patch:
            async for text in patches(before, after, changes):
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


@with_client
def pull(
    client: Client,
    slug: Slug,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    version: Annotated[str | None, typer.Option(help=_NAME, show_default="the live one")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a site's files as they were published, without snippets, styles or kept assets."""
    if folder.exists() and any(folder.iterdir()):
        raise CommandError(f"{folder} is not empty: pull into a new folder")
    name = _known_as(version) if version else str(client.run(lambda api: api.live_revision(slug)))
    with progress_bars() as progress:
        pulled = client.run(
            lambda remote: pull_into(folder, Stored(remote, slug, name, "build"), progress)
        )
    facts = {"version": name, "files": len(pulled.files), "bytes": pulled.size}
    report(facts, as_json, f"Pulled {name} (files: {len(pulled.files):,}, bytes: {pulled.size:,})")


async def _sides(remote: Remote, slug: str, old: str | None, new: str | None) -> tuple[str, str]:
    if old and new:
        return _known_as(old), _known_as(new)
    live = await remote.live_revision(slug)
    if not old:
        return await remote.version_before(slug, live), str(live)
    return (old, str(live)) if _VERSION.fullmatch(old) else (str(live), preview_name(old))


def _known_as(name: str) -> str:
    return name if _VERSION.fullmatch(name) else preview_name(name)
