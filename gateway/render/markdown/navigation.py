"""The tree of folders, and the bounded part of it that one page shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.render.markdown.site import Page
from gateway.render.markdown.text import UniqueNames, fold, slugify

MAX_DEPTH = 4  # deeper folders are named by the rest of their path
WINDOW = 24  # entries shown of one folder
SMALL_SITE = 40  # up to this many notes, every folder is open


@dataclass(eq=False)
class Folder:
    name: str
    path: str
    anchor: str  # in the list of all notes
    entries: list["Folder | Page"] = field(default_factory=list)

    @property
    def pages(self) -> list[Page]:
        return [entry for entry in self.entries if isinstance(entry, Page)]


class Row(NamedTuple):
    depth: int
    kind: str  # note, current, open, closed or more
    label: str
    href: str


class Navigation:
    def __init__(self, pages: list[Page]) -> None:
        anchors = UniqueNames()
        self._top = Folder("", "", anchors.claim("notes"))
        self.folders = {"": self._top}
        self.trails: dict[Page, list[Folder]] = {}
        self._positions: dict[Folder | Page, int] = {}
        for page in sorted(pages, key=_reading_order):
            trail = [self._top]
            for name in _folder_names(page):
                path = f"{trail[-1].path}{name}/"
                if path not in self.folders:
                    self.folders[path] = Folder(name, path, anchors.claim(slugify(path)))
                    self._add(self.folders[path], to=trail[-1])
                trail.append(self.folders[path])
            self._add(page, to=trail[-1])
            self.trails[page] = trail[1:]

    def rows(self, current: Page | None) -> Iterator[Row]:
        return self._rows(self._top, [*self.trails[current], current] if current else [], depth=0)

    def _add(self, entry: Folder | Page, to: Folder) -> None:
        self._positions[entry] = len(to.entries)
        to.entries.append(entry)

    def _rows(self, folder: Folder, way: list[Folder | Page], depth: int) -> Iterator[Row]:
        is_small = len(self.trails) <= SMALL_SITE
        size = SMALL_SITE if is_small else WINDOW
        middle = self._positions[way[0]] if way else 0
        start = max(0, min(middle - size // 2, len(folder.entries) - size))
        for entry in folder.entries[start : start + size]:
            on_way = entry in way
            if isinstance(entry, Page):
                yield Row(
                    depth, "current" if on_way else "note", entry.note.title, entry.place.href
                )
            elif on_way or is_small:
                yield Row(depth, "open", entry.name, _first_page(entry).place.href)
                yield from self._rows(entry, way[1:] if on_way else [], depth + 1)
            else:
                yield Row(depth, "closed", entry.name, _first_page(entry).place.href)
        if (hidden := len(folder.entries) - size) > 0:
            yield Row(depth, "more", f"{hidden:,} more", f"graph/#{folder.anchor}")


def _first_page(entry: Folder | Page) -> Page:
    return entry if isinstance(entry, Page) else _first_page(entry.entries[0])


def _folder_names(page: Page) -> list[str]:
    folder = page.note.id.rpartition("/")[0]
    return folder.split("/", MAX_DEPTH - 1) if folder and page.place.slug else []


def _reading_order(page: Page) -> tuple[bool, list[str], bool, str]:
    """Home first. In a folder, its index, its notes by file name, and then its folders."""
    name = _natural(page.note.id.rpartition("/")[2])
    return bool(page.place.slug), list(map(_natural, _folder_names(page))), name != "index", name


def _natural(name: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), fold(name))
