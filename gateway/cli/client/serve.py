"""Runs the gateway with a token of its own, which publishes the folder of `serve FOLDER`."""

import asyncio
from functools import partial
from pathlib import Path

from gateway.app import Gateway
from gateway.cli.client.addresses import working_address
from gateway.cli.client.folder import FolderOptions, open_folder, slug_for
from gateway.cli.client.project import refuse_project_root
from gateway.cli.client.watch import Watcher
from gateway.cli.output import note, progress_bars, result
from gateway.data_folder import DataFolder
from gateway.errors import CommandError, PublishError
from gateway.publishing.access.tokens import Tokens
from gateway.publishing.actions.domains import Domains
from gateway.publishing.actions.publish import publish_artifact
from gateway.publishing.commit.operations import HeadState, Site
from gateway.publishing.commit.versions import Version, Versions
from gateway.publishing.namespace import Namespace
from gateway.server.supervisor import run
from gateway.settings import Settings
from gateway.site.artifact import Artifact
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.records import new_operation

_LABEL = "sitegate serve"  # Its token has this label, and so do the versions that it publishes.
_VERSIONS_AT_ONCE = 16


def serve_only(settings: Settings) -> None:
    async def announce(gateway: Gateway, url: str) -> None:
        data = DataFolder(settings.data)
        try:
            if not settings.no_api:
                await _own_namespace(gateway, data)
        except (PublishError, CommandError, OSError) as error:  # Visitors can still be served.
            note(f"The token in {data.path} cannot publish: {error}")
        note(f"Listening on {url}")

    run(settings, announce)


def serve_folder(settings: Settings, path: Path, options: FolderOptions, watch: bool) -> None:
    # The folder is opened before listening, so that a mistake starts nothing.
    if not options.allow_no_index:
        refuse_project_root(path)
    rules = options.rules._replace(data_folder=settings.data)
    read = partial(open_folder, path, rules, skip_unsupported_rules=options.skip_unsupported_rules)
    watcher = Watcher(path, rules, read) if watch else None
    folder, slug, settled = read(), slug_for(path, options.slug), False
    with progress_bars() as progress:
        artifact = folder.hash(progress)  # Outside an event loop, Ctrl-C stops this at once.
    store = partial(
        publish_artifact, keep_assets=options.keep_assets, scratch=settings.data, label=_LABEL
    )

    async def publish_again(site: Site, build: Artifact) -> None:
        state = await site.state()
        if not (state.live and state.live.source_digest == build.source_digest):
            await store(site, new_operation(state.revision), build)
            note(f"Published revision {state.revision + 1} {_size_of(build)}")

    async def publish(gateway: Gateway, url: str) -> None:
        nonlocal settled
        note(f"Listening on {url}")
        site = Site(await _own_namespace(gateway, DataFolder(settings.data)), slug)
        state = await site.state()
        if earlier := await _published_as(site, state, artifact.source_digest):
            outcome = f"Unchanged since revision {earlier.number}"
        else:
            with progress_bars() as progress:
                await store(site, new_operation(state.revision), artifact, progress)
            outcome = f"Published revision {state.revision + 1}"
        settled, origin = True, settings.public_url or url
        note(f"{outcome} {_size_of(artifact)}")
        if earlier and earlier.number != state.revision:
            change = "replaced" if state.live else "deleted"
            note(f"Revision {state.revision} has {change} it: `sitegate publish` brings it back.")
        if state.live or not earlier:
            domains = await Domains(gateway.storage).all()
            own_url = settings.hosts().url_of(site.address, origin, domains)
            result(working_address(folder, origin + site.address.path, own_url))
        if watcher:
            note(f"Watching {path}")
            await watcher.run(partial(publish_again, site))

    run(settings.model_copy(update={"watched_slug": slug if watch else None}), publish)
    if not settled:
        raise CommandError(
            "stopped before the publication was confirmed: run this again to finish it"
        )


def _size_of(artifact: Artifact) -> str:
    return f"(files: {len(artifact.files):,}, bytes: {artifact.size:,})"


async def _published_as(site: Site, state: HeadState, source_digest: str) -> Version | None:
    """Returns the newest version of these files, unless `serve` has published others since.

    Publishing them again would undo every later change to the site. The site's own history is
    asked, since a note kept elsewhere would be wrong after a crash, or with another store.
    """
    start, more = state.revision, True
    while more:
        versions, more = await Versions(site).page(state, start, _VERSIONS_AT_ONCE)
        for version in versions:
            if version.site.source_digest == source_digest:
                return version
            if (version.record.action, version.record.label) == ("publish", _LABEL):
                return None
            start = version.number - 1
    return None


async def _own_namespace(gateway: Gateway, data: DataFolder) -> Namespace:
    """Returns the namespace of the data folder's token, which is the same even in a new store."""
    tokens = Tokens(gateway.storage)
    token = data.read("token")
    if token is None:
        token = await asyncio.to_thread(data.keep, "token", await tokens.mint(_LABEL))
    if not TOKEN_FORMAT.fullmatch(token):
        raise CommandError(f"{data.path / 'token'} does not hold a token")
    await tokens.register(token, _LABEL, trusted=True)
    return (await tokens.authenticate(token)).namespace
