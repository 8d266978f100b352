"""Reading a packed version's index, to learn which packs and bytes it needs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from gateway.concurrency import in_thread
from gateway.maintenance.inventory import read_record
from gateway.maintenance.site_history import History, index_id_of, seconds_of
from gateway.pack_reader import PackReader
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import Index, PackName, Page, decode_page
from gateway.site.keys import INDEX, Address
from gateway.site.ledger import Ledger
from gateway.storage.store import Store

T = TypeVar("T")


async def read_index(store: Store, address: Address, index_id: str | None) -> Index | None:
    return (await read_record(store, INDEX(*address, index_id), Index))[0] if index_id else None


def pack_reader(store: Store, address: Address) -> PackReader:
    async def read_range(key: str, start: int, stop: int) -> bytes | None:
        stored = await store.read(key, range(start, stop))
        return await stored.body() if stored else None

    return PackReader(address, read_range)


def pages_of(index: Index) -> list[Page]:
    return [page for tree in index.trees.values() for page in tree]


def file_pages(index: Index) -> list[Page]:
    """The pages that list files, as opposed to the findings of the quality checks."""
    pages = (page for role, tree in index.trees.items() if role != "checks" for page in tree)
    return list(dict.fromkeys(pages))


def own_extents(index: Index) -> Iterator[Extent]:
    """The extents that the index names itself. Its pages name the others."""
    yield from (page.extent for page in pages_of(index))
    for blob in (*index.rule_files.values(), *index.contents.values()):
        yield from blob.extents


def is_before_cutoff(pack_key: str, ledger: Ledger) -> bool:
    """A key that is no pack's name never is, so it is kept."""
    try:
        return PackName.parse(pack_key.rpartition("/")[2]).epoch < ledger.cutoff
    except ValueError:
        return False


class PageSummaries(Generic[T]):
    """Versions share most of their pages, so each is read and summarised only once."""

    def __init__(self, reader: PackReader, summarise: Callable[[list[ArtifactFile]], T]) -> None:
        self._reader = reader
        self._summarise = summarise
        self._known: dict[Extent, T] = {}

    async def of(self, pages: Sequence[Page]) -> list[T]:
        new = await self._reader.gather(e for _, e in pages if e not in self._known)
        self._known |= await in_thread(
            lambda: {extent: self._summarise(decode_page(body)) for extent, body in new.items()}
        )
        return [self._known[page.extent] for page in pages]


class Outline(NamedTuple):
    """What decides whether an index stays. A long history's trees would not fit in memory."""

    id: str
    epoch: int
    revision: int | None
    expires_at: str | None
    packs: Sequence[str]

    @classmethod
    def of(cls, index_id: str, index: Index) -> "Outline":
        packs = list(map(sys.intern, index.packs))
        return cls(index_id, index.epoch, index.revision, index.expires_at, packs)

    def is_needed(self, ledger: Ledger, history: History, now: float) -> bool:
        if self.revision is None:
            return ledger.keeps(self.id) or (
                self.expires_at is not None and now < seconds_of(self.expires_at)
            )
        if history.has_expired(self.revision, ledger):
            return False
        # Unless another try is known to have got the revision, this one has it or may get it.
        winner = history.committed.get(self.revision)
        return winner is None or index_id_of(winner) == self.id
