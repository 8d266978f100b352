"""Finding the site behind a preview's host name, and the version that a preview shows."""

import asyncio
import time
from functools import partial

from gateway.errors import BackendError
from gateway.public.cache import Cache, Loaded, NotLoaded, SingleFlight
from gateway.public.heads import CachedHead
from gateway.public.versions import VersionId
from gateway.site.hosts import PreviewHost, slug_hash
from gateway.site.keys import ARTIFACT_FILE, DRAFT, HEAD, INDEX, LEDGER, Address
from gateway.site.preview_links import Link, PreviewId, PreviewLinks
from gateway.site.records import timestamp
from gateway.storage.store import Store

_READ_SECONDS = 15
_ENTRIES = 4096
_MAX_SLUGS = 1000
# Anyone can make up a named preview's host, so the listings that they cause are paced. Those that
# ask about one namespace meanwhile share a listing.
_LISTING_GAP = 0.1
_NAMESPACE_GAP = 0.5
_MAX_WAIT_SECONDS = 5


class Previews:
    def __init__(self, store: Store, links: PreviewLinks) -> None:
        self.links = links
        self._store = store
        self._sites = Cache[Address](_ENTRIES)
        self._listings = SingleFlight[float](_READ_SECONDS)
        self._listed_at = Cache[float](_ENTRIES)
        self._next_listing_at = 0.0
        self._artifacts = Cache[str](_ENTRIES)

    def site_of(self, host: PreviewHost, preview: PreviewId, loaded: Loaded) -> Address | None:
        if (address := self._sites.get(host[1:])) or host in loaded:
            return address
        find = self._find_linked if isinstance(preview, Link) else self._find_named
        raise NotLoaded({host: partial(find, host)})

    def version(self, preview: PreviewId, head: CachedHead, loaded: Loaded) -> VersionId | None:
        """None if the preview has ended."""
        ledger, now, artifact = head.state.ledger, time.time(), None
        if not isinstance(preview, Link):
            named = next((p for p in ledger.previews.values() if p.dns_label == preview), None)
            artifact = named.index_id if named and timestamp(now) < named.expires_at else None
        elif now < preview.expires and preview.last_deletion >= ledger.last_deletion:
            # A purge removes what a link shows, and the caches may still have it. So the store is
            # asked again whenever the head has been.
            key = head.address, preview.artifact, head.stamp, head.asked_at
            artifact = self._artifacts.get(key)
            if artifact is None:
                load = partial(self._find_artifact, key)
                artifact = self._artifacts.need(key, loaded, {key: load})
        return VersionId(head.address, artifact, artifact) if artifact else None

    async def _find_artifact(self, key: tuple[Address, str, int, float]) -> str:
        """The whole name of the index or the flat artifact, or nothing if there is none."""
        (key8, slug), start, *_ = key
        keys = await self._store.keys(INDEX.prefix(key8, slug) + start, 1)
        keys = keys or await self._store.keys(ARTIFACT_FILE.prefix(key8) + start, 1)
        index, file = (each.parse(keys[0]) if keys else None for each in (INDEX, ARTIFACT_FILE))
        return self._artifacts.put(key, index[2] if index else file[1] if file else "", 1)

    async def _find_linked(self, host: PreviewHost) -> None:
        """A link is to a version or a patch of a site that has a head, or else to a draft."""
        await self._learn(host.key8, HEAD.prefix(host.key8))
        if host[1:] not in self._sites:
            await self._learn(host.key8, DRAFT.prefix() + host.key8)

    async def _find_named(self, host: PreviewHost) -> None:
        """Only a listing that began after the request can tell that there is no such site."""
        asked_at, work = time.monotonic(), partial(self._list_ledgers, host.key8)
        while host[1:] not in self._sites and await self._listings.join(host.key8, work) < asked_at:
            pass

    async def _list_ledgers(self, key8: str) -> float:
        await asyncio.sleep((self._listed_at.get(key8) or 0) + _NAMESPACE_GAP - time.monotonic())
        wait = max(0, self._next_listing_at - time.monotonic())
        if wait > _MAX_WAIT_SECONDS:
            raise BackendError("too many unknown previews are being looked for")
        self._next_listing_at = time.monotonic() + wait + _LISTING_GAP
        await asyncio.sleep(wait)
        started = self._listed_at.put(key8, time.monotonic(), 1)
        await self._learn(key8, LEDGER.prefix(key8))
        return started

    async def _learn(self, key8: str, prefix: str) -> None:
        """Each key under the prefix ends in `<slug>.json`."""
        for key in await self._store.keys(prefix, _MAX_SLUGS):
            slug = key.rpartition("/")[2].removesuffix(".json")
            self._sites.put((slug_hash(slug), key8), Address(key8, slug), 1)
