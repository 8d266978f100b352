"""The site's HTML pages with their navigation, the reader's own files, and what crawlers read."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

from gateway.render.markdown.links import FOLDER_NOTES
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import LANGUAGE_TAG, VaultOptions
from gateway.render.markdown.page import Body, Page
from gateway.render.markdown.text import UniqueNames, anchor_of, fold
from gateway.render.templates import STRICT_POLICY, allowing_style, templates_of

MAX_DEPTH = 4  # Deeper folders are named by the rest of their path.
WINDOW = 24  # A page shows this many of a folder's notes, and as many of its folders.
SMALL_SITE = 40  # Up to this many notes, every folder is open.

_READER = resources.files("gateway.render.markdown") / "reader"
_READER_FILES = ("reader.css", "reader.js", "common.js", "search.js", "graph.js", "icon.svg")
_TEMPLATES = templates_of("gateway.render.markdown")
# Formulas have `style` attributes.
_POLICY = f"{STRICT_POLICY}; img-src 'self' https:; style-src-attr 'unsafe-inline'"
# A browser needs the language to choose among the forms that these scripts give one character.
_SCRIPTS = {"ja": "[\u3040-\u30ff]", "ko": "[\uac00-\ud7af]", "zh": "[\u4e00-\u9fff]"}


def html_files(
    pages: list[Page],
    home: Note | None,
    title: str,
    options: VaultOptions,
    base_path: str,
    origin: str | None,
) -> Iterator[tuple[str, bytes]]:
    # The folder is named by its content, so a page never gets another release's styles or scripts.
    reader = {name: (_READER / name).read_bytes() for name in _READER_FILES}
    reader_folder = f"reader/{hashlib.sha256(b''.join(reader.values())).hexdigest()[:8]}/"
    yield from ((reader_folder + name, body) for name, body in reader.items())

    site_lang = options.lang or _language_by_script(pages)
    shared = {
        "site_title": title,
        "options": options,
        "navigation": Navigation(pages),
        "pages": pages,
        "policy": _POLICY,
        "reader": reader_folder,
        "lang": site_lang,
        "page": None,
    }

    def render(template: str, **values: object) -> bytes:
        return _TEMPLATES.get_template(template).render(shared | values).encode()

    def render_note(page: Page, body: Body) -> bytes:
        lang = page.note.members.get("lang")
        is_tag = isinstance(lang, str) and re.fullmatch(LANGUAGE_TAG, lang)
        return render(
            "note.html", page=page, body=body, root=body.root, lang=lang if is_tag else site_lang
        )

    for page in pages:
        if page.slug:
            yield f"n/{page.slug}/index.html", render_note(page, page.body)
        if page.note is home:  # If it had an address before it became that, it is in both places.
            yield "index.html", render_note(page, Body(page, "./"))
    if not home:
        yield "index.html", render("listing.html", root="./")
    yield "graph/index.html", render("graph.html", root="../")

    # This page is served at any depth, so it can have no relative address.
    style = (_READER / "not-found.css").read_text("utf-8")
    allowed = allowing_style(STRICT_POLICY, style)
    yield "404.html", render("404.html", style=style, policy=allowed, home=base_path)

    robots = "User-agent: *\n" + ("Disallow: /\n" if options.noindex else "Allow: /\n")
    if origin:  # A sitemap's addresses must be absolute.
        site_url = origin.rstrip("/") + base_path
        hrefs = sorted({"", *(page.href for page in pages)})
        yield "sitemap.xml", render("sitemap.xml", urls=[site_url + href for href in hrefs])
        robots += "" if options.noindex else f"Sitemap: {site_url}sitemap.xml\n"
    yield "robots.txt", robots.encode()


def _language_by_script(pages: list[Page]) -> str:
    sample = "".join(page.facts.summary for page in pages)
    counts = {lang: len(re.findall(script, sample)) for lang, script in _SCRIPTS.items()}
    return next((lang for lang, count in counts.items() if count > len(sample) / 10), "en")


@dataclass(eq=False)
class Folder:
    name: str
    path: str
    anchor: str  # Its place in the list of all notes.
    pages: list[Page] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    def list_for(self, entry: "Folder | Page") -> list[Any]:
        return self.pages if isinstance(entry, Page) else self.folders


class Row(NamedTuple):
    depth: int
    kind: str  # note, current, open, closed or more
    label: str
    href: str


class Navigation:
    """The tree of folders, of which each page shows a bounded part."""

    def __init__(self, pages: list[Page]) -> None:
        anchors = UniqueNames()
        self._top = Folder("", "", anchors.claim("notes"))
        self.folders = {"": self._top}
        self.trails: dict[str, list[Folder]] = {}  # The folders above each note, by its id.
        self._positions: dict[Folder | Page, int] = {}
        for page in sorted(pages, key=_reading_order):
            trail = [self._top]
            for name in _folder_names(page):
                path = f"{trail[-1].path}{name}/"
                if path not in self.folders:
                    self.folders[path] = Folder(name, path, anchors.claim(anchor_of(path)))
                    self._add(self.folders[path], to=trail[-1])
                trail.append(self.folders[path])
            self._add(page, to=trail[-1])
            self.trails[page.note.id] = trail[1:]

    def rows(self, page: Page | None) -> Iterator[Row]:
        return self._rows(self._top, [*self.trails[page.note.id], page] if page else [], depth=0)

    def _add(self, entry: Folder | Page, to: Folder) -> None:
        self._positions[entry] = len(to.list_for(entry))
        to.list_for(entry).append(entry)

    def _rows(self, folder: Folder, way: list[Folder | Page], depth: int) -> Iterator[Row]:
        is_small = len(self.trails) <= SMALL_SITE
        size = SMALL_SITE if is_small else WINDOW
        shown: list[Folder | Page] = []
        for entries in (folder.pages, folder.folders):  # Many notes must not crowd folders out.
            middle = self._positions[way[0]] if way and entries is folder.list_for(way[0]) else 0
            start = max(0, min(middle - size // 2, len(entries) - size))
            shown += entries[start : start + size]
        for entry in shown:
            on_way = entry in way
            if isinstance(entry, Page):
                yield Row(depth, "current" if on_way else "note", entry.note.title, entry.href)
            elif on_way or is_small:
                yield Row(depth, "open", entry.name, _first_page(entry).href)
                yield from self._rows(entry, way[1:] if on_way else [], depth + 1)
            else:
                yield Row(depth, "closed", entry.name, _first_page(entry).href)
        if (hidden := len(folder.pages) + len(folder.folders) - len(shown)) > 0:
            yield Row(depth, "more", f"{hidden:,} more", f"graph/#{folder.anchor}")


def _first_page(entry: Folder | Page) -> Page:
    return entry if isinstance(entry, Page) else _first_page((entry.pages or entry.folders)[0])


def _folder_names(page: Page) -> list[str]:
    folder = page.note.id.rpartition("/")[0]
    return folder.split("/", MAX_DEPTH - 1) if folder and page.slug else []


def _reading_order(page: Page) -> tuple[bool, list[str], bool, str]:
    """The home note comes first. A folder has its own note, its others by name, then folders."""
    name = _natural(page.note.name)
    is_plain = name not in map(fold, FOLDER_NOTES)
    return bool(page.slug), list(map(_natural, _folder_names(page))), is_plain, name


def _natural(name: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), fold(name))
