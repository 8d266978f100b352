"""The site's HTML pages with their navigation, the reader's own files, and what crawlers read."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gateway.render.markdown.links import FOLDER_NOTES
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import VaultOptions
from gateway.render.markdown.page import Body, Page, href_of
from gateway.render.markdown.text import UniqueNames, anchor_of, fold
from gateway.render.templates import STRICT_POLICY, templates_of

MAX_DEPTH = 4  # Deeper folders are named by the rest of their path.
WINDOW = 24  # A page shows this many of a folder's notes, and as many of its folders.
SMALL_SITE = 40  # Up to this many notes, every folder is open.

_READER = {file.name: file.read_bytes() for file in sorted(Path(__file__).parent.glob("reader/*"))}
# The folder is named by its content, so a page never gets another release's styles or scripts.
_READER_FOLDER = f"reader/{hashlib.sha256(b''.join(_READER.values())).hexdigest()[:8]}/"
_TEMPLATES = templates_of("gateway.render.markdown")
# Formulas have `style` attributes.
_POLICY = f"{STRICT_POLICY}; img-src 'self' https:; style-src-attr 'unsafe-inline'"
# A browser needs the language to choose among the forms that these scripts give one character.
_SCRIPTS = {"ja": "[\u3040-\u30ff]", "ko": "[\uac00-\ud7af]", "zh": "[\u4e00-\u9fff]"}

Row = tuple[int, str, str, str]  # A depth, a class, a label and an address.
Card = tuple[str, str, str, str]  # An address, a label, a title and a summary.


class Frame(NamedTuple):
    """All that a page and its record take from the rest of the site."""

    site: dict[str, object]
    rows: list[Row]
    trail: list[tuple[str, str]]  # The name and the anchor of each folder above it.
    cards: dict[str, list[Card]]  # By their heading.
    link_titles: list[str]


@dataclass(eq=False)
class Folder:
    name: str
    anchor: str  # Its place in the list of all notes.
    href: str  # Of its first note.
    pages: list[Page] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)


class Layout:
    """Sets pages in their frames. Each shows a bounded part of the tree of folders."""

    def __init__(
        self, pages: list[Page], home: Note | None, title: str, options: VaultOptions
    ) -> None:
        self._pages, self._home, self._noindex = pages, home, options.noindex
        self._site = options.model_dump(include={"description", "noindex"})
        self._site |= {"title": title, "lang": options.lang or _language_by_script(pages)}
        anchors = UniqueNames()
        self._folders = {"": Folder("", anchors.claim("notes"), "")}
        self._trails: dict[Page, list[Folder]] = {}
        self._positions: dict[Folder | Page, int] = {}  # Among their like in their folder.
        for page in sorted(pages, key=_reading_order):
            path, trail = "", [self._folders[""]]
            for name in _folder_names(page):
                if (path := f"{path}{name}/") not in self._folders:
                    self._folders[path] = Folder(name, anchors.claim(anchor_of(path)), page.href)
                    self._positions[self._folders[path]] = len(trail[-1].folders)
                    trail[-1].folders.append(self._folders[path])
                trail.append(self._folders[path])
            self._positions[page], self._trails[page] = len(trail[-1].pages), trail[1:]
            trail[-1].pages.append(page)

    def frame(self, page: Page) -> Frame:
        inverse = [(f"{name} → this note", other) for name, other in page.relation_backlinks]
        lists = {
            "Related": page.relations + inverse,
            "Linked from": [("", p) for p in page.backlinks],
        }
        is_roomy = sum(map(len, lists.values())) <= WINDOW
        cards = {
            heading: [
                (p.href, label, p.note.title, p.facts.summary * is_roomy) for label, p in entries
            ]
            for heading, entries in lists.items()
        }
        rows = list(self._rows(self._folders[""], [*self._trails[page], page]))
        trail = [(folder.name, folder.anchor) for folder in self._trails[page]]
        return Frame(self._site, rows, trail, cards, [other.note.title for other in page.links])

    def note(self, body: Body, frame: Frame) -> bytes:
        return _render("note.html", page=body.page, body=body, root=body.root, **frame._asdict())

    def shared_files(self, base_path: str, origin: str) -> Iterator[tuple[str, bytes]]:
        """Yields the files that belong to no note. The gateway corrects their addresses."""
        yield from ((_READER_FOLDER + name, body) for name, body in _READER.items())
        rows = list(self._rows(self._folders[""], []))
        shared = {"site": self._site, "rows": rows, "folders": self._folders, "page": None}
        yield (
            "graph/index.html",
            _render("graph.html", **shared, root="../", count=len(self._pages)),
        )
        if (home := next((p for p in self._pages if p.note is self._home), None)) is None:
            yield "index.html", _render("listing.html", **shared, root="./")
        elif home.slug:  # It had an address before it became the home note, and is shown at both.
            yield "index.html", self.note(Body(home, "./"), self.frame(home))

        # This page is served at any depth, so it can have no relative address.
        yield "404.html", _render("404.html", **shared, root=base_path)
        url, hrefs = origin.rstrip("/") + base_path, sorted({"", *(p.href for p in self._pages)})
        yield "sitemap.xml", _render("sitemap.xml", url=url, hrefs=hrefs)
        rule = "Disallow: /" if self._noindex else f"Allow: /\nSitemap: {url}sitemap.xml"
        yield "robots.txt", f"User-agent: *\n{rule}\n".encode()

    def _rows(self, folder: Folder, way: list[Folder | Page], depth: int = 0) -> Iterator[Row]:
        """Yields the rows of a folder. `way` leads from it to the current page, if it has that."""
        is_small, step = len(self._pages) <= SMALL_SITE, way[0] if way else None
        size = SMALL_SITE if is_small else WINDOW

        def window(kind: type, count: int) -> slice:
            middle = self._positions[step] if step and isinstance(step, kind) else 0
            return slice(start := max(0, min(middle - size // 2, count - size)), start + size)

        for page in folder.pages[window(Page, len(folder.pages))]:
            yield depth, "current" if page is step else "note", page.note.title, page.href
        for inner in folder.folders[window(Folder, len(folder.folders))]:
            yield depth, "open" if is_small or inner is step else "closed", inner.name, inner.href
            if is_small or inner is step:
                yield from self._rows(inner, way[1:] if inner is step else [], depth + 1)
        if hidden := max(0, len(folder.pages) - size) + max(0, len(folder.folders) - size):
            yield depth, "more", f"{hidden:,} more", f"graph/#{folder.anchor}"


def _render(template: str, **values: object) -> bytes:
    values |= {"policy": _POLICY, "reader": _READER_FOLDER, "href_of": href_of}
    return _TEMPLATES.get_template(template).render(values).encode()


def _language_by_script(pages: list[Page]) -> str:
    sample = "".join(page.facts.summary for page in pages)
    counts = {lang: len(re.findall(script, sample)) for lang, script in _SCRIPTS.items()}
    return next((lang for lang, count in counts.items() if count > len(sample) / 10), "en")


def _folder_names(page: Page) -> list[str]:
    folder = page.note.id.rpartition("/")[0]
    return folder.split("/", MAX_DEPTH - 1) if folder and page.slug else []


def _reading_order(page: Page) -> tuple[bool, list[str], bool, str]:
    """Puts the home note first. A folder has its own note, its others by name, then folders."""
    name = _natural(page.note.name)
    is_plain = name not in map(fold, FOLDER_NOTES)
    return bool(page.slug), list(map(_natural, _folder_names(page))), is_plain, name


def _natural(name: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), fold(name))
