"""Runs the gateway with a token of its own, which publishes the folder of `serve FOLDER`."""

import asyncio
import shlex
from functools import partial
from pathlib import Path

import httpx

from gateway.app import Gateway
from gateway.cli.options import named_namespace
from gateway.client.folder import open_folder
from gateway.client.output import note, progress_bars, result, totals, working_address
from gateway.client.project import refuse_project_root
from gateway.client.publish import Publisher, read_baseline
from gateway.client.remote import Json, Remote
from gateway.client.walk import FolderOptions
from gateway.client.watch import Watcher
from gateway.concurrency import silently
from gateway.data_folder import DEFAULT_PATH, DataFolder
from gateway.errors import CommandError, SitegateError
from gateway.publishing.access.tokens import Tokens
from gateway.publishing.signed import SignedRecords
from gateway.settings import Settings
from gateway.site.artifact import Artifact
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.operator import OperatorCredentials
from gateway.supervisor import run

_LABEL = "sitegate serve"  # Its token has this label, and so do the versions that it publishes.


def serve_only(settings: Settings) -> None:
    async def announce(gateway: Gateway, url: str) -> None:
        data = DataFolder(settings.data)
        try:
            if not settings.no_api:
                await _own_token(gateway, data)
        except (SitegateError, OSError) as error:  # Visitors can still be served.
            note(f"The token in {data.path} cannot publish: {error}")
        _greet(settings, url)

    run(settings, announce)


def serve_folder(settings: Settings, path: Path, options: FolderOptions, watch: bool) -> None:
    # The folder is opened before listening, so that a mistake starts nothing.
    if not options.allow_no_index:
        refuse_project_root(path)
    options = options._replace(data_folder=settings.data)
    watcher = Watcher(path, options) if watch else None
    publisher, key8 = Publisher.of(path, options, label=_LABEL), named_namespace() or ""
    folder, slug, data = open_folder(path, options), publisher.slug, DataFolder(settings.data)
    settled = False
    with progress_bars() as progress:
        first = folder.hash(progress)  # Outside an event loop, Ctrl-C stops this at once.

    async def replace(remote: Remote, build: Artifact) -> None:
        receipt = await publisher.publish(remote, build, await read_baseline(remote, slug))
        note(f"Published revision {receipt['site']['revision']} {totals(build)}")

    async def replace_if_changed(remote: Remote, build: Artifact) -> None:
        if (await remote.site(slug)).get("site", {}).get("sourceDigest") != build.source_digest:
            await replace(remote, build)

    async def start(gateway: Gateway, url: str) -> None:
        nonlocal settled
        _greet(settings, url)
        token, transport = await _own_token(gateway, data), httpx.ASGITransport(gateway.api)
        credential = OperatorCredentials(settings.secrets()) if key8 else token
        async with Remote(url, credential, data, transport, key8) as remote:
            earlier = await _earlier_version(remote, slug, first.source_digest)
            if earlier and earlier["project"] in (None, publisher.members["project"]):
                # The site has been this folder's, whoever has replaced it since.
                publisher.guards.pop("sameProject", None)
            # Publishing the same files again would undo every later change to the site.
            if earlier and earlier["sourceDigest"] == first.source_digest:
                note(f"Unchanged since revision {earlier['versionNumber']} {totals(first)}")
            else:
                earlier = None
                with progress_bars() as publisher.progress:
                    await replace(remote, first)
                publisher.progress = silently
            settled, found = True, await remote.site(slug)
            if earlier and not earlier["active"]:
                change = "replaced" if "site" in found else "deleted"
                revision = found.get("site", found)["revision"]
                note(f"Revision {revision} has {change} it: `sitegate publish` brings it back.")
            if "site" in found:
                addresses = await remote.call("GET", f"/sites/{slug}/addresses")
                result(working_address(addresses, with_other=True))
            if watcher:
                note(f"Watching {path}")
                await watcher.run(partial(replace_if_changed, remote))

    run(settings.model_copy(update={"watched_slug": slug if watch else None}), start)
    if not settled:
        raise CommandError(
            "stopped before the publication was confirmed: run this again to finish it"
        )


def _greet(settings: Settings, url: str) -> None:
    if not settings.no_api:
        data = "" if settings.data == DEFAULT_PATH else f" --data {shlex.quote(str(settings.data))}"
        note(f"To see your sites in a browser: sitegate console{data}")
    note(f"Listening on {url}")


async def _earlier_version(remote: Remote, slug: str, source_digest: str) -> Json | None:
    """Returns the newest version that has these files, or that `serve` published.

    The site's own history is asked, since a note kept elsewhere would be wrong after a crash, or
    with another store.
    """
    async for page in remote.pages(f"/sites/{slug}/versions", "before"):
        for version in page["versions"]:
            is_ours = (version["action"], version["label"]) == ("publish", _LABEL)
            if is_ours or version["sourceDigest"] == source_digest:
                return dict(version)
    return None


async def _own_token(gateway: Gateway, data: DataFolder) -> str:
    """Returns the data folder's token, whose namespace is the same even in a new store."""
    tokens = Tokens(SignedRecords(gateway.storage))
    token = data.read("token")
    if token is None:
        token = await asyncio.to_thread(data.keep, "token", await tokens.mint(_LABEL))
    if not TOKEN_FORMAT.fullmatch(token):
        raise CommandError(f"{data.path / 'token'} does not hold a token")
    await tokens.register(token, _LABEL, trusted=True)
    await tokens.authenticate(token)
    return token
