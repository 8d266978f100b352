"""Finds the site behind a preview's host, checks its key, and finds the version that it shows."""

import time
from collections.abc import Callable
from functools import partial

from cachetools import TTLCache

from gateway.public.cache import Cache, Loaded, NotLoaded, SingleFlight
from gateway.public.dead_ends import notice
from gateway.public.heads import CachedHead
from gateway.public.request import Visit, cookies_named, set_cookie
from gateway.public.versions import VersionId
from gateway.site.hosts import PreviewHost, host_name, slug_hash
from gateway.site.keys import ARTIFACT_FILE, DRAFT, HEAD, INDEX, LEDGER, Address
from gateway.site.preview_links import Link, PreviewId, PreviewLinks
from gateway.site.records import timestamp
from gateway.stamps import Stamps
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from gateway.web import Response

_COOKIE = b"__Host-sitegate-preview"
_LISTING_SECONDS = 45
_ENTRIES = 4096
_PAUSE_SECONDS = 60  # What was looked for in vain is not looked for again this soon.
_PAGE_KEYS = 1000  # A bucket lists no more in one request.


class Previews:
    def __init__(
        self, store: Store, stamps: Stamps, links: PreviewLinks, clock: Callable[[], float]
    ) -> None:
        self.links = links
        self._store = store
        self._stamps = stamps
        self._clock = clock
        self._sites: dict[tuple[str, str], Address] = {}  # Only stored sites, by hash and `key8`.
        self._listings = SingleFlight[None](_LISTING_SECONDS)
        self._sought = TTLCache[PreviewHost | str, bool](_ENTRIES, _PAUSE_SECONDS, clock)
        self._ledgers_due_at = float("-inf")
        self._artifacts = Cache[str](_ENTRIES)
        self._deletions = Cache[int](_ENTRIES)

    def site_of(self, host: PreviewHost, preview: PreviewId, loaded: Loaded) -> Address | None:
        """Returns the host's site, if there is one. It may raise `NotLoaded`.

        A signed host is looked for at once. Any other is made up, or older than the secret, so all
        of those share one rare listing of the ledgers.
        """
        if (address := self._sites.get(host[1:])) or host in loaded or host in self._sought:
            return address
        if isinstance(preview, Link) or self.links.has_signed_label(host):
            raise NotLoaded({host: partial(self._listings.join, host, partial(self._seek, host))})
        if self._clock() >= self._ledgers_due_at:
            raise NotLoaded({host: partial(self._listings.join, LEDGER, self._list_ledgers)})
        return None

    def refusal(self, visit: Visit) -> Response | None:
        """Returns None if a visit to a preview's own origin has the key, in its link or cookie."""
        name = host_name(visit.headers[b"host"].decode()).partition(".")[0]
        if self.links.is_key(name, visit.preview_key):
            visit.set_cookies |= {set_cookie(_COOKIE, visit.preview_key)}
        elif not self.links.is_key(name, *cookies_named(_COOKIE, visit.sender[1])):
            text = "This preview needs its key. Open the whole link that you were given."
            return notice(visit.headers, 403, "forbidden", text)
        return None

    def was_issued(self, preview: PreviewId, address: Address) -> bool:
        """Returns whether the gateway gave out a preview's link, which is then not mistyped."""
        return isinstance(preview, Link) or self.links.has_signed_label(
            PreviewHost.of(address, preview)
        )

    def version(self, preview: PreviewId, head: CachedHead, loaded: Loaded) -> VersionId | None:
        """Returns what the preview shows, or None if it has ended. It may raise `NotLoaded`."""
        if isinstance(preview, Link):
            artifact = self._linked_artifact(preview, head, loaded)
        else:
            artifact = self._named_artifact(preview, head, loaded)
        return VersionId(head.address, artifact, artifact) if artifact else None

    def _named_artifact(self, label: str, head: CachedHead, loaded: Loaded) -> str | None:
        for preview in head.state.ledger.previews.values():
            if preview.dns_label == label:
                has_run_out = timestamp(time.time()) >= preview.expires_at
                has_ended = has_run_out or self._is_deleted_after(preview.revision, head, loaded)
                return None if has_ended else preview.index_id
        is_sought = label in loaded or label in self._sought
        if is_sought or not self.was_issued(label, head.address):
            return None
        loaded.clear()  # Another gateway may have made the preview since this ledger was read.
        forget = partial(self._forget_head, head.address, label)
        raise NotLoaded({label: partial(self._listings.join, label, forget)})

    def _is_deleted_after(self, revision: int, head: CachedHead, loaded: Loaded) -> bool:
        """Returns whether another API server has since deleted the site and published it again."""
        live = head.state.version and head.state.version.publication
        if not live or live.revision < revision + 2:
            return False
        key = head.address, live.revision
        if (deletion := self._deletions.get(key)) is None:
            deletion = self._deletions.need(key, loaded, {key: partial(self._find_deletion, key)})
        return deletion > revision

    async def _find_deletion(self, key: tuple[Address, int]) -> int:
        site = SiteReader(StoreRecords(self._store), key[0])
        return self._deletions.put(key, await site.last_deletion((await site.head()).record), 1)

    async def _forget_head(self, address: Address, label: str) -> None:
        await self._stamps.renew(address)
        self._sought[label] = True

    def _linked_artifact(self, link: Link, head: CachedHead, loaded: Loaded) -> str | None:
        if time.time() >= link.expires or link.last_deletion < head.state.ledger.last_deletion:
            return None
        if self._is_deleted_after(link.last_deletion, head, loaded):
            return None
        # A purge removes what a link shows, and the caches may still have it. So the store is
        # asked again whenever the head has been.
        key = head.address, link.artifact, head.stamp, head.asked_at
        if (artifact := self._artifacts.get(key)) is not None:
            return artifact
        return self._artifacts.need(key, loaded, {key: partial(self._find_artifact, key)})

    async def _find_artifact(self, key: tuple[Address, str, int, float]) -> str:
        """Returns the whole name of the index or the flat artifact, or nothing if there is none."""
        (key8, slug), start, *_ = key
        keys = await self._store.keys(INDEX.prefix(key8, slug) + start, 1)
        keys = keys or await self._store.keys(ARTIFACT_FILE.prefix(key8) + start, 1)
        index, file = (each.parse(keys[0]) if keys else None for each in (INDEX, ARTIFACT_FILE))
        return self._artifacts.put(key, index[2] if index else file[1] if file else "", 1)

    async def _seek(self, host: PreviewHost) -> None:
        """Lists the host's namespace. A site with no head may have named previews, or a draft."""
        key8 = host.key8
        for prefix in (HEAD.prefix(key8), LEDGER.prefix(key8), DRAFT.prefix() + key8):
            if host[1:] not in self._sites:
                await self._learn_sites(prefix)
        self._sought[host] = True

    async def _list_ledgers(self) -> None:
        pages = await self._learn_sites(LEDGER.prefix())
        self._ledgers_due_at = self._clock() + pages * _PAUSE_SECONDS

    async def _learn_sites(self, prefix: str, after: str = "") -> int:
        """Notes the site of each key `<area>/<key8 or owner>/<slug>.json`, and counts the pages."""
        keys = await self._store.keys(prefix, _PAGE_KEYS, after)
        for key in keys:
            owner, _, file = key.partition("/")[2].partition("/")
            address = Address(owner[:8], file.removesuffix(".json"))
            self._sites[slug_hash(address.slug), address.key8] = address
        return 1 + await self._learn_sites(prefix, keys[-1]) if len(keys) == _PAGE_KEYS else 1
