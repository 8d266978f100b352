"""Counts of what visitors asked for, and the record in which a day's counts are stored.

Each worker keeps one record for each day, and replaces it with its running total. So a write can be
repeated, and the number of records grows with neither the minutes nor the sites.

    4 bytes    the length of the contents
    contents   where each block is
    blocks     the totals of a run of sites, in their order; then likewise their paths

Every part is JSON in zlib's format. One site or one namespace takes a ranged read of each section.
"""

import sys
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from operator import itemgetter
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from gateway.site.keys import Address, Sites
from gateway.site.records import V1, TupleRecord, timestamp

KEPT_DAYS = 90
MAX_LISTED = 100  # of a site's pages, and of its missing paths
TOTALS = ("requests", "page_views", "bytes", "not_found", "errors")
LENGTH_BYTES = 4

_MAX_PATH_LENGTH = 200
_MAX_PATHS_BYTES = 8 * 2**20  # for all the paths in a tally
_PATH_BYTES = 50  # what a dictionary spends on an entry, beside its key
_BLOCKS = 128  # in a section, roughly, so that the contents stay small
_MIN_BLOCK_SITES = 8

Section = Literal["totals", "paths"]
Paths = dict[str, int]


class Hit(NamedTuple):
    """What one answer counts as."""

    address: Address
    path: str | None  # decoded, and relative to the site's root; None is in no list
    status: int
    is_page_view: bool = False


@dataclass(slots=True)
class Figures:
    requests: int = 0
    page_views: int = 0
    bytes: int = 0
    not_found: int = 0
    errors: int = 0
    pages: Paths = field(default_factory=dict)
    missing: Paths = field(default_factory=dict)


Rows = list[tuple[Address, Figures]]
_ROWS = TypeAdapter(Rows)


class Tally(dict[Address, Figures]):
    """Each site's figures. The totals are exact, but rare paths give way when memory runs out."""

    _paths_bytes = 0

    def __missing__(self, address: Address) -> Figures:
        return self.setdefault(address, Figures())

    def count(self, hit: Hit, times: int, size: int) -> None:
        """Counts an answer that was sent so many times, with `size` bytes of bodies in all."""
        address, path, status, is_page_view = hit
        site = self[address]
        site.requests += times
        site.bytes += size
        if is_page_view:
            site.page_views += times
            self.count_path(site.pages, path, times)
        elif status == 404:
            site.not_found += times
            self.count_path(site.missing, path, times)
        elif status >= 500:
            site.errors += times

    def count_path(self, paths: Paths, path: str | None, times: int) -> None:
        if path is None:
            return
        if not path.isascii():  # JSON cannot hold the surrogates that stand for invalid UTF-8.
            path = path.encode(errors="surrogateescape").decode(errors="replace")
        if (path := path[:_MAX_PATH_LENGTH]) in paths:
            paths[path] += times
            return
        paths[path] = times
        self._paths_bytes += _PATH_BYTES + sys.getsizeof(path)
        if self._paths_bytes > _MAX_PATHS_BYTES:
            self._drop_rare_paths()

    def add(self, rows: Iterable[tuple[Address, Figures]]) -> None:
        for address, more in rows:
            site = self[address]
            for name in TOTALS:
                setattr(site, name, getattr(site, name) + getattr(more, name))
            for paths, added in ((site.pages, more.pages), (site.missing, more.missing)):
                for path, times in added.items():
                    self.count_path(paths, path, times)

    def take(self) -> Rows:
        """Returns all the figures, and starts again from none."""
        rows, self._paths_bytes = list(self.items()), 0
        self.clear()
        return rows

    def _drop_rare_paths(self) -> None:
        """Cuts every list to one length, so that a flood of one site costs the others little."""
        length = MAX_LISTED
        while self._paths_bytes > _MAX_PATHS_BYTES // 2:
            self._paths_bytes = 0
            for paths in (each for site in self.values() for each in (site.pages, site.missing)):
                kept = most_frequent(paths, length)
                paths.clear()
                paths.update(kept)
                self._paths_bytes += _PATH_BYTES * len(kept) + sum(map(sys.getsizeof, kept))
            length //= 2


def most_frequent(paths: Paths, length: int = MAX_LISTED) -> Paths:
    return dict(nlargest(length, paths.items(), key=itemgetter(1)))


def date_of(seconds: float) -> str:
    return timestamp(seconds)[:10]


def last_dates(now: float, days: int) -> list[str]:
    """Returns the dates of so many days in UTC, with today's last."""
    return [date_of(now - 86_400 * ago) for ago in reversed(range(days))]


class Block(NamedTuple):
    first: Address
    start: int  # from the end of the contents
    stop: int
    crc32: int  # also tells if the record has been replaced since its contents were read

    def rows(self, body: bytes, scope: Sites) -> Rows:
        """Parses the block. Raises `ValueError` if these are not its bytes."""
        if zlib.crc32(body) != self.crc32:
            raise ValueError("a block fails its checksum")
        rows = _ROWS.validate_json(zlib.decompress(body))
        return [row for row in rows if row[0][: len(scope)] == scope]


class Contents(TupleRecord):
    v: V1 = 1
    sections: dict[Section, list[Block]]
    merged: Sequence[str] = ()  # the keys of the workers' records that this one takes the place of
    is_incomplete: bool = False  # one of those was damaged

    def blocks(self, section: Section, scope: Sites) -> list[Block]:
        """Returns the blocks that may have sites of the scope. They lie end to end."""
        blocks = self.sections.get(section, [])
        firsts = [block.first[: len(scope)] for block in blocks]
        return blocks[max(0, bisect_left(firsts, scope) - 1) : bisect_right(firsts, scope)]


def encode_record(tally: Tally, merged: Sequence[str] = (), is_incomplete: bool = False) -> bytes:
    totals: Rows = []
    paths: Rows = []
    for address, site in sorted(tally.items(), key=itemgetter(0)):
        totals.append((address, Figures(**{name: getattr(site, name) for name in TOTALS})))
        pages, missing = most_frequent(site.pages), most_frequent(site.missing)
        paths.append((address, Figures(pages=pages, missing=missing)))
    body, step = bytearray(), max(_MIN_BLOCK_SITES, len(tally) // _BLOCKS)

    def append(rows: Rows) -> Block:
        block = zlib.compress(_ROWS.dump_json(rows, exclude_defaults=True))
        body.extend(block)
        return Block(rows[0][0], len(body) - len(block), len(body), zlib.crc32(block))

    def blocks(rows: Rows) -> list[Block]:
        return [append(rows[start : start + step]) for start in range(0, len(rows), step)]

    sections: dict[Section, list[Block]] = {"totals": blocks(totals), "paths": blocks(paths)}
    contents = Contents(sections=sections, merged=merged, is_incomplete=is_incomplete)
    packed = zlib.compress(contents.encode())
    return len(packed).to_bytes(LENGTH_BYTES) + packed + body
