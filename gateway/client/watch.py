"""Notices when a folder holds a new and complete build.

The folder is polled. Build tools delete it and make it anew, which ends a watch that the kernel
keeps, and a walk sees exactly the files that would be published, through links and mounts alike.
"""

import asyncio
import os
import posixpath
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import unquote

from gateway.client.folder import open_folder
from gateway.client.output import note
from gateway.client.remote import Refused, is_uncertain
from gateway.client.walk import Folder, FolderOptions
from gateway.errors import CommandError, PublishError
from gateway.render.markup import Scanner
from gateway.site.artifact import HOME_PAGE, Artifact
from gateway.site.keys import KEY8, SLUG

_POLL_SECONDS = 0.1
_PAUSE_PER_WALK = 3  # A large folder is walked for at most a quarter of the time.
_RETRY_SECONDS = 2
# A save is over at once, but a build may pause, and most of all after it has emptied its folder
# or a file.
_QUIET_AFTER_A_SAVE = 0.15
_QUIET_AFTER_A_BUILD = 0.6
_QUIET_WITH_FILES_MISSING = 3
_MAX_SAVED_FILES = 3

_HOME_BYTES = 2**20
# A site may have been built for its address under `/p/`.
_ROOT = re.compile(f"/p/{KEY8}/{SLUG}/|/?")
_ASSET_TAGS = Scanner(b"link")

Listing = dict[str, tuple[int, int, int]]  # each file's size, inode and time of change


class Watcher:
    """Watches a folder. Make it before the first build is read, so that no change is missed."""

    def __init__(self, path: Path, options: FolderOptions) -> None:
        self._path = path
        self._options = options
        self._published = self._list()
        self._lacking = _lacking_from(Folder(path, options))

    async def run(self, publish: Callable[[Artifact], Awaitable[None]]) -> None:
        """Publishes each build until it is cancelled. One that fails leaves the site as it is."""
        tried: Listing | None = self._published
        has_failed = False
        while True:
            tried = listing = await self._settled(other_than=tried)
            try:
                folder = await asyncio.to_thread(open_folder, self._path, self._options)
                lacking = _lacking_from(folder)
                if missing := lacking - self._lacking:
                    raise CommandError(f"the build looks unfinished: it lacks {min(missing)}")
                artifact = await asyncio.to_thread(folder.hash)
                if await asyncio.to_thread(self._list) != listing:
                    tried = None
                    continue
                await publish(artifact)
                self._published, self._lacking = listing, lacking
                if has_failed:
                    note("Repaired: the site is up to date")
                has_failed = False
            except (PublishError, CommandError, OSError) as error:
                note(f"Not published: {error}")
                has_failed = True
                if _may_pass(error):
                    tried = None
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _settled(self, other_than: Listing | None) -> Listing:
        listing, changed_at = other_than, 0.0
        while True:
            started = time.monotonic()
            if (latest := await asyncio.to_thread(self._list)) != listing:
                listing, changed_at = latest, time.monotonic()
            elif latest != other_than and started - changed_at >= self._quiet_seconds(latest):
                return latest
            await asyncio.sleep(max(_POLL_SECONDS, _PAUSE_PER_WALK * (time.monotonic() - started)))

    def _quiet_seconds(self, listing: Listing) -> float:
        if len(listing) < len(self._published) or _empty_in(listing) - _empty_in(self._published):
            return _QUIET_WITH_FILES_MISSING
        is_a_save = len(listing.items() - self._published.items()) <= _MAX_SAVED_FILES
        return _QUIET_AFTER_A_SAVE if is_a_save else _QUIET_AFTER_A_BUILD

    def _list(self) -> Listing:
        """Lists the files, or none if the folder cannot be published. Opening it then says why."""
        try:
            files = Folder(self._path, self._options).files
            statuses = ((path, os.stat(str(it.source))) for path, it in files.items())  # noqa: PTH116
            return {path: (each.st_size, each.st_ino, each.st_ctime_ns) for path, each in statuses}
        except (PublishError, OSError):
            return {}


def _empty_in(listing: Listing) -> set[str]:
    return {path for path, (size, _, _) in listing.items() if size == 0}


def _lacking_from(folder: Folder) -> set[str]:
    """Returns the home page if it is absent or empty, or else its absent scripts and styles."""
    if not (page := folder.read(HOME_PAGE, _HOME_BYTES)):
        return {HOME_PAGE}
    paths = set()
    for tag in _ASSET_TAGS.tokens(page):
        attributes = tag.attributes()
        is_code = attributes.get(b"rel", b"").lower() in (b"stylesheet", b"modulepreload")
        if tag.name == b"script" or (tag.name == b"link" and is_code):
            link = attributes.get(b"href" if is_code else b"src", b"")
            path = unquote(link.partition(b"?")[0].partition(b"#")[0])
            if path and ":" not in path and not path.startswith("//"):
                paths.add(posixpath.normpath(_ROOT.sub("/", path, count=1))[1:])
    return paths - folder.files.keys()


def _may_pass(error: Exception) -> bool:
    return is_uncertain(error) or (isinstance(error, Refused) and error.code == "REVISION_CONFLICT")
