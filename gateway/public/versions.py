"""Opening the version that a head or a preview link names, and those that came before it."""

import asyncio
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from gateway.public.bodies import Bodies
from gateway.public.cache import Cache, Loaded, NotLoaded
from gateway.public.files import ENTRY_BYTES, File, Files
from gateway.public.flat import FlatFiles, Objects
from gateway.public.packed import PackedFiles
from gateway.public.request import Visit
from gateway.site.index import OPEN_TAB_SECONDS, Predecessor, index_id, path_hash
from gateway.site.keys import VERSION, Address, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.site.records import Head, SiteRecord, seconds_of
from gateway.site.rules import Rules
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords
from gateway.versions.packed import PackedVersion
from gateway.versions.site import SiteReader
from gateway.versions.version import GoneVersion


class Publication(NamedTuple):
    """What a head says about how its version came to be live."""

    revision: int
    second: int
    http_date: bytes
    owner: str | None = None  # A v1 head has neither an owner nor an operation.
    operation: str | None = None


class VersionId(NamedTuple):
    """Names a version. With an `index_id` it is packed, unless there is no such index."""

    address: Address
    digest: str
    index_id: str | None = None
    publication: Publication | None = None

    @classmethod
    def of(cls, head: Head | SiteRecord) -> "VersionId | None":
        if (site := head.site) is None:
            return None
        address, second = Address(site.key8, site.slug), _second_of(site)
        when = site.revision, second, formatdate(second, usegmt=True).encode()
        if isinstance(head, SiteRecord):
            return cls(address, site.digest, None, Publication(*when))
        publication = Publication(*when, head.owner_digest, head.operation.id)
        return cls(address, site.digest, index_id(head), publication)


def _second_of(site: SiteRecord) -> int:
    return int(seconds_of(site.updated_at))


def _may_hide(rules: Rules, path: str, visit: Visit) -> bool:
    """Returns whether the rules may hide a file. Its removal must not then make it public."""
    _, reads_query, reads_language = rules.dependencies(path)
    forced = rules.action(path, file_exists=True, host=visit.headers.get(b"host", b""))
    return bool(forced) or reads_query or reads_language


def _has_ended(earlier: Predecessor, ledger: Ledger, is_preview: bool) -> bool:
    """Returns whether an open tab gets no more of a replaced version or preview."""
    if time.time() - earlier.replaced_at > OPEN_TAB_SECONDS:
        return True
    if not is_preview:
        return ledger.has_expired(earlier.revision) or earlier.revision < ledger.public_since
    # A purge leaves nothing from before it, though the caches may. Only it has no grace.
    is_purged = ledger.cutoff == ledger.epoch and earlier.replaced_at < ledger.epoch_started
    return is_purged or 0 < ledger.public_since >= earlier.revision


class Versions:
    """Holds the indexes, pages, rules and flat files' descriptions of all sites in one budget."""

    def __init__(
        self, store: Store, bodies: Bodies, budget: int, clock: Callable[[], float]
    ) -> None:
        self._records = StoreRecords(store)
        self._cache = Cache[Any](budget)
        self._objects = Objects(store, self._cache, bodies, clock)
        self._preloading = asyncio.Lock()

    def get(self, name: VersionId, loaded: Loaded) -> Files:
        version: Files = self._cache.get(name) or self._cache.need(
            name, loaded, {name: partial(self._load, name)}
        )
        return version

    def replaced_file(self, live: Files, ledger: Ledger, path: str, visit: Visit) -> File | None:
        """Returns the file at `path` of an earlier version, if a later one replaced it."""
        earlier = takewhile(
            lambda each: not _has_ended(each, ledger, visit.preview is not None), live.predecessors
        )
        successor, missing, loaded = live, NotLoaded({}), visit.loaded
        for _, digest, its_index, _ in earlier:
            try:
                version = self.get(VersionId(visit.address, digest, its_index), loaded)
                file = version.file(path, loaded)
            except NotLoaded as more:  # They are all read side by side.
                missing.loads = {**missing.loads, **more.loads}
                continue
            if file and missing.loads:  # A later version may have the path too.
                break
            if file:
                is_replaced = path_hash(path) in successor.replaced
                is_shown = is_replaced and not _may_hide(version.rules(path, loaded), path, visit)
                return file if is_shown else None
            successor = version
        if missing.loads:
            raise missing
        return None

    def is_unchanged_since(self, name: VersionId, second: int, loaded: Loaded) -> bool:
        """Returns whether a visitor who got that date can only have got it from this revision.

        A date has whole seconds, so the revision before may have had the same one.
        """
        if name.publication is None or second < name.publication.second:
            return False
        if name.publication.revision == 1:
            return True
        key, load = ("previous", name), partial(self._load_previous_second, name, name.publication)
        previous: int | None = self._cache.get(key)
        if previous is None:
            previous = self._cache.need(key, loaded, {key: load})
        return second > previous

    async def _load_previous_second(self, name: VersionId, publication: Publication) -> int:
        """Reads when the revision before went live. If nothing tells, it may be the same second."""
        previous = None
        if publication.owner:
            site = SiteReader(self._records, name.address)
            previous = await site.replaced(publication.owner, publication.revision - 1)
        second = _second_of(previous.site) if previous and previous.site else publication.second
        self._cache.put(("previous", name), second, ENTRY_BYTES)
        return second

    async def _load(self, name: VersionId) -> Files:
        address, digest, its_index, publication = name
        site, key = SiteReader(self._records, address), None
        if publication and publication.owner:
            key = VERSION(publication.owner, address.slug, publication.operation, digest)
        found = await site.locate(digest, its_index, key) if its_index else None
        if isinstance(found, GoneVersion):
            raise found.error
        files: Files
        if isinstance(found, PackedVersion):
            files = PackedFiles(
                address.path, found.index, site.packs, self._cache, self._preloading
            )
        else:
            files = FlatFiles(artifact_prefix(address.key8, digest), self._objects)
        files.kind = found.record.kind if found else "foreign"
        self._cache.put(name, files, files.weight)
        return files
