"""The part of a copy that concerns one site's packs, indexes and ledger."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from itertools import chain, filterfalse
from time import time

from gateway.concurrency import for_each, in_thread
from gateway.errors import DamagedObject
from gateway.maintenance.indexes import (
    Outline,
    PageSummaries,
    is_before_cutoff,
    own_extents,
    pack_reader,
    pages_of,
    read_index,
)
from gateway.maintenance.inventory import write_bytes
from gateway.maintenance.site_history import History, Journals, index_id_of, read_ledger
from gateway.site.artifact import Extent
from gateway.site.index import PackName
from gateway.site.keys import INDEX, PACK, Address
from gateway.site.ledger import Ledger
from gateway.storage.store import Store
from signer import ABSENT

_TRIES = 3
_SMALL_PACK_BYTES = 2**20
_LARGE_PACKS_AT_ONCE = 2  # Each is in memory while it is checked.


class PackCopy:
    """A pack is checked against the indexes as it passes, and an index follows its packs."""

    def __init__(self, source: Store, target: Store, address: Address, stored: set[str]) -> None:
        """`stored` has the target's packs and indexes, and gains those that are copied."""
        self.damaged: set[str] = set()
        self._source = source
        self._target = target
        self._address = address
        self._stored = stored
        self._extents = defaultdict[str, set[Extent]](set)

    async def run(self, keys: Collection[str]) -> None:
        """What a collector removes or zeroes meanwhile looks damaged, until its ledger is read."""
        judged_by = None
        for _ in range(_TRIES):
            ledger, history = Ledger(), History(None, [])  # If these are damaged, all is needed.
            with suppress(DamagedObject):
                ledger, _ = await read_ledger(self._source, self._address)
                history = await Journals(self._source).history(self._address)
            if judged_by == (ledger, history.revision):
                return
            judged_by = (ledger, history.revision)
            await self._copy([key for key in keys if key not in self._stored], ledger, history)
            if not self.damaged:
                return

    async def _copy(self, keys: list[str], ledger: Ledger, history: History) -> None:
        self.damaged.clear()
        self._extents.clear()
        theirs = Ledger()
        with suppress(DamagedObject):
            theirs, _ = await read_ledger(self._target, self._address)
        promised = {*map(index_id_of, history.kept(ledger))}
        promised |= {preview.index_id for preview in ledger.previews.values()}
        pages = PageSummaries(
            pack_reader(self._source, self._address),
            lambda files: self._expect(chain(*(file.extents for file in files))),
        )
        outlines = []
        for *_, index_id in filter(None, map(INDEX.parse, keys)):
            try:
                index = await read_index(self._source, self._address, index_id)
                if index is None or (index.revision and theirs.has_expired(index.revision)):
                    continue
                if (outline := Outline.of(index_id, index)).is_needed(ledger, history, time()):
                    self._expect(own_extents(index))
                    await pages.of(pages_of(index))
                    outlines.append(outline)
            except DamagedObject:
                if index_id in promised or history.head is None:
                    self.damaged.add(INDEX(*self._address, index_id))

        # The target may have purged a pack, which must not come back unless a version needs it.
        packs = [
            PACK(*fields)
            for fields in filter(None, map(PACK.parse, keys))
            if fields[2] in self._extents or not is_before_cutoff(fields[2], theirs)
        ]
        await for_each(filter(_is_small, packs), self._create)
        await for_each(filterfalse(_is_small, packs), self._create, _LARGE_PACKS_AT_ONCE)

        async def copy_index(outline: Outline) -> None:
            key = INDEX(*self._address, outline.id)
            if all(PACK(*self._address, name) in self._stored for name in outline.packs):
                await self._create(key)
            elif outline.id in promised:
                self.damaged.add(key)

        await for_each(outlines, copy_index)

    def _expect(self, extents: Iterable[Extent]) -> None:
        for extent in extents:
            self._extents[extent.pack].add(extent)

    async def _create(self, key: str) -> None:
        try:
            if (stored := await self._source.read(key)) is None:
                return
            body, extents = await stored.body(), self._extents.get(key.rpartition("/")[2], ())
            stored.verify(key, await in_thread(_checked_sha256, key, body, extents))
        except DamagedObject:
            self.damaged.add(key)
            return
        await write_bytes(self._target, key, body, stored.info.attributes, ABSENT)
        self._stored.add(key)


def _is_small(key: str) -> bool:
    try:
        return PackName.parse(key.rpartition("/")[2]).size <= _SMALL_PACK_BYTES
    except ValueError:
        return False


def _checked_sha256(key: str, body: bytes, extents: Iterable[Extent]) -> str:
    view = memoryview(body)
    for _, offset, length, sha256 in extents:
        if hashlib.sha256(view[offset : offset + length]).hexdigest() != sha256:
            raise DamagedObject(f"{key} does not hold the bytes that were written")
    return hashlib.sha256(body).hexdigest()


def merged_ledger(
    chosen: Ledger, other: Ledger, address: Address, revision: int, stored: Container[str]
) -> Ledger:
    """`chosen`, but true of a store that has the head `revision` and the indexes in `stored`.

    Either store may have collected, so whatever has expired in one has expired in the result.
    """
    spans = (*chosen.expired, *other.expired)
    expired = chain(*(range(first, min(last + 1, revision)) for first, last in spans))
    latest = max(chosen, other, key=lambda ledger: ledger.epoch)
    changes = {
        "expired": [],
        "epoch": latest.epoch,
        "epoch_started": latest.epoch_started,
        "cutoff": max(chosen.cutoff, other.cutoff),
        "previews": {
            name: preview
            for name, preview in chosen.previews.items()
            if INDEX(*address, preview.index_id) in stored
        },
    }
    return chosen.model_copy(update=changes).expiring(expired)
