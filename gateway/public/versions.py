"""Opening the version that a head or a preview link names, and those that came before it."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from email.utils import formatdate
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from gateway.errors import DamagedObject
from gateway.pack_reader import PackReader
from gateway.public.bodies import Bodies
from gateway.public.cache import Cache, Loaded, NotLoaded
from gateway.public.files import ENTRY_BYTES, File, Version
from gateway.public.flat import FlatVersion, Objects
from gateway.public.packed import PackedVersion
from gateway.public.request import Visit
from gateway.site.index import MAX_INDEX_BYTES, OPEN_TAB_SECONDS, Index, index_id
from gateway.site.keys import HISTORY, INDEX, JOURNAL, VERSION, Address, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.site.records import Head, OperationId, Record, SiteRecord
from gateway.site.rules import Rules
from gateway.storage.store import Store

R = TypeVar("R", bound=Record)


class Publication(NamedTuple):
    """What a head says about how its version came to be live."""

    revision: int
    second: int
    http_date: bytes
    owner: str | None = None  # A v1 head has neither an owner nor an operation.
    operation: str | None = None


class VersionId(NamedTuple):
    """With an `index_id` the version is packed, unless there is no such index."""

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
    return int(datetime.fromisoformat(site.updated_at).timestamp())


def _may_hide(rules: Rules, path: str, visit: Visit) -> bool:
    """A file that its own version kept from visitors must not become public by being removed."""
    _, reads_query, reads_language = rules.dependencies(path)
    forced = rules.action(path, file_exists=True, host=visit.headers.get(b"host", b""))
    return bool(forced) or reads_query or reads_language


class _VersionRecord(Record, extra="ignore"):
    kind: str | None = None


class _HistoryEntry(Record, extra="ignore"):
    head: OperationId | SiteRecord


class Versions:
    """Holds the indexes, pages, rules and flat files' descriptions of all sites in one budget."""

    def __init__(
        self, store: Store, bodies: Bodies, budget: int, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._cache = Cache[Any](budget)
        self._objects = Objects(store, self._cache, bodies, clock)
        self._preloading = asyncio.Lock()

    def get(self, name: VersionId, loaded: Loaded) -> Version:
        version: Version = self._cache.get(name) or self._cache.need(
            name, loaded, {name: partial(self._load, name)}
        )
        return version

    def replaced_file(self, live: Version, ledger: Ledger, path: str, visit: Visit) -> File | None:
        """The file at `path` in the latest version that a tab may still have open."""
        since, missing, loaded = time.time() - OPEN_TAB_SECONDS, NotLoaded({}), visit.loaded
        for revision, digest, its_index, replaced_at in live.predecessors:
            if (
                replaced_at < since
                or ledger.has_expired(revision)
                or revision < ledger.public_since
            ):
                continue
            try:
                version = self.get(VersionId(visit.address, digest, its_index), loaded)
                file = version.file(path, loaded)
            except NotLoaded as more:  # They are all read side by side.
                missing.loads = {**missing.loads, **more.loads}
                continue
            if file and missing.loads:  # A later version may have the path too.
                break
            if file:
                return None if _may_hide(version.rules(path, loaded), path, visit) else file
        if missing.loads:
            raise missing
        return None

    def is_unchanged_since(self, name: VersionId, second: int, loaded: Loaded) -> bool:
        """Whether a visitor who got that date can only have got it from this revision.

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
        """If history does not tell, the revision before may be from the same second."""
        site, previous = (publication.owner, name.address.slug), None
        if entry := await self._record(HISTORY(*site, publication.revision - 1), _HistoryEntry):
            if isinstance(entry.head, SiteRecord):
                previous = entry.head
            elif receipt := await self._record(JOURNAL(*site, entry.head, "receipt"), Head):
                previous = receipt.site
        is_known = previous and previous.revision == publication.revision - 1
        second = _second_of(previous) if previous and is_known else publication.second
        self._cache.put(("previous", name), second, ENTRY_BYTES)
        return second

    async def _load(self, name: VersionId) -> Version:
        index, record = await asyncio.gather(self._index(name), self._version_record(name))
        version: Version
        if index:
            reader = PackReader(name.address, self._read_range)
            version = PackedVersion(name.address.path, index, reader, self._cache, self._preloading)
        else:
            prefix = artifact_prefix(name.address.key8, name.digest)
            if record and not await self._store.keys(prefix, 1):
                raise DamagedObject(f"{INDEX(*name.address, name.index_id)} is missing")
            version = FlatVersion(prefix, self._objects)
        # A named preview has no version record yet, so its index tells what it would be.
        facts = record or (index.candidate if index else None)
        version.kind = facts.kind if facts else None
        self._cache.put(name, version, version.weight)
        return version

    async def _index(self, name: VersionId) -> Index | None:
        key = INDEX(*name.address, name.index_id)
        index = await self._record(key, Index) if name.index_id else None
        # A preview link has only one name, which stands for the digest too.
        if index and not ("served" in index.trees and name.digest in (index.digest, name.index_id)):
            raise DamagedObject(f"{key} is another version's index")
        return index

    async def _version_record(self, name: VersionId) -> _VersionRecord | None:
        """Only a version that Sitegate published has one."""
        if not (name.publication and (owner := name.publication.owner)):
            return None
        key = VERSION(owner, name.address.slug, name.publication.operation, name.digest)
        return await self._record(key, _VersionRecord)

    async def _record(self, key: str, model: type[R]) -> R | None:
        if (stored := await self._store.read(key)) is None:
            return None
        if stored.info.size > MAX_INDEX_BYTES:
            raise DamagedObject(f"{key} is too large to be a record")
        try:
            return model.model_validate_json(await stored.body(), by_name=False)
        except ValidationError:
            raise DamagedObject(f"{key} is not the record that was written") from None

    async def _read_range(self, key: str, start: int, stop: int) -> bytes | None:
        stored = await self._store.read(key, range(start, stop))
        return await stored.body() if stored else None
