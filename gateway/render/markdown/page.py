"""A published note as a page: its HTML, its text, and what it links to and embeds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from html import escape
from itertools import count, pairwise
from posixpath import basename
from typing import NamedTuple
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.markdown import prose
from gateway.render.markdown.front_matter import Value
from gateway.render.markdown.links import Directory, Target, is_media, target_of
from gateway.render.markdown.notes import Note, Part, as_text
from gateway.render.markdown.options import Asset, Attachment
from gateway.render.markdown.prose import UNRESOLVED, Destination
from gateway.render.markdown.raw_html import sanitize
from gateway.render.markdown.syntax import WIKI_LINK, inlines, plain_text, to_html
from gateway.render.markdown.text import abridge, anchor_of, fold
from gateway.render.markdown.typesetting import Flaw, typeset
from gateway.site.content_types import OCTETS, content_type_of

SUMMARY_BYTES = 240
MAX_EMBED_DEPTH = 3

_Trail = list[tuple[Note, str]]  # The page's note, then each embed's note and anchor.

_HOME_FILES = ("index.html", "index.json")
_COST_OF_EMBED = 200  # Even an empty note takes a frame and a link.
_EXTENSION = re.compile(r"\.([a-zA-Z0-9]{1,16})\Z")
# Obsidian writes a video or a post as an image, and shows it in a frame.
_FRAMED_HOSTS = re.compile(r"https://(www\.|m\.)?(youtu\.be|(youtube|vimeo|twitter|x)\.com)/")


class Site:
    """What the pages of one site share while they are rendered."""

    def __init__(
        self, directory: Directory, slugs: Mapping[Note, str], attachments: Mapping[str, Attachment]
    ) -> None:
        self.directory, self.slugs = directory, slugs
        self.asset_paths = {path: _asset_path(path, file) for path, file in attachments.items()}
        self.assets = {
            published: Asset(path, content_type_of(path) if is_media(path) else OCTETS)
            for path, published in sorted(self.asset_paths.items())
        }


class Facts(NamedTuple):
    """What the rest of a site needs to know of a note's body."""

    text: str
    summary: str
    tags: list[str]
    links: list[str]  # The slugs of the other notes that it links to, in order.
    assets: list[str]
    flaws: list[Flaw]
    embedded: int  # Characters of Markdown.


class PropertyValue(NamedTuple):
    text: str
    url: str = ""
    slug: str | None = None  # Of the note that it names.


class Page:
    """A note at its address. Its body is rendered on demand."""

    def __init__(self, note: Note, site: Site, properties: list[str], room: int) -> None:
        self.note, self.site = note, site
        self.room = room  # Characters of Markdown that it may embed.
        self.slug = slug = site.slugs[note]
        self.href = href_of(slug)
        self.files = (f"n/{slug}/index.html", f"n/{slug}.json") if slug else _HOME_FILES
        self.properties = {
            key: values
            for key in properties
            if (values := list(self._property_values(note.members.get(fold(key)))))
        }
        # These are filled in as the pages are connected.
        self.facts: Facts
        self.links: list[Page] = []
        self.backlinks: list[Page] = []
        self.relations: list[tuple[str, Page]] = []
        self.relation_backlinks: list[tuple[str, Page]] = []

    @cached_property
    def body(self) -> "Body":
        return Body(self, "../" * self.href.count("/") or "./")

    def _property_values(self, value: Value, depth: int = 0) -> Iterator[PropertyValue]:
        if isinstance(value, dict):
            for key, member in value.items():
                for each in self._property_values(member):
                    yield each._replace(text=f"{key}: {each.text}")
        elif isinstance(value, list):
            for item in value:
                yield from self._property_values(item, depth + 1)
        elif value is not None and (text := as_text(value)):
            # Without quotes, YAML reads `[[note]]` as a list in a list.
            if link := WIKI_LINK.fullmatch(f"[[{text}]]" if depth > 1 else text):
                other = self.site.directory.find(Target.named(link[2]), self.note.id)
                slug = self.site.slugs[other] if other else None
                yield PropertyValue(link[3] or link[2], slug=slug)
            elif re.fullmatch(r"https?://\S+", text):
                yield PropertyValue(text, text)
            else:
                yield PropertyValue(WIKI_LINK.sub(lambda link: link[3] or link[2], text))


class Body:
    """A note's own content as HTML, with addresses that are relative to `root`.

    Whatever it reads of the site must also go into the digests of `memo.py`.
    """

    def __init__(self, page: Page, root: str) -> None:
        self.page, self.root = page, root
        self.targets = defaultdict[Note, set[Target]](set)  # Embedded notes' too.
        self._site, self._room, note = page.site, page.room, page.note
        self._embeds = count(1)
        self._linked = {value.slug for values in page.properties.values() for value in values}
        self._assets: set[str] = set()
        self._flaws: list[Flaw] = [("plugin", "Excalidraw")] if note.is_drawing else []

        tokens = note.parse()
        text, tags = plain_text(tokens), _all_tags(note, tokens)
        summary = abridge(note.description or _first_paragraph(tokens), SUMMARY_BYTES)
        self.headings = prose.anchor_headings(tokens)
        prose.resolve(tokens, partial(self._destination, [(note, "")]))
        self._flaws += typeset(tokens)
        # The page sets the title above the description and the tags.
        self.title_anchor = self.title_html = ""
        if tokens and tokens[0].type == "heading_open" and self.headings[0].text == note.title:
            self.title_anchor = self.headings.pop(0).anchor
            self.title_html, tokens = sanitize(to_html(tokens[1:2])), tokens[3:]
        # An embed closes the paragraph that it stands in, which leaves empty ones around it.
        self.html = sanitize(to_html(tokens)).replace("<p></p>", "")
        links = sorted(slug for slug in self._linked - {page.slug} if slug is not None)
        embedded = page.room - self._room
        self.facts = Facts(text, summary, tags, links, sorted(self._assets), self._flaws, embedded)

    def _destination(self, trail: _Trail, token: Token) -> Destination | None:
        if not (target := target_of(token)):
            return _outside(token)
        # An embedded note's links and flaws are counted on its own page.
        linked, flaws = (self._linked, self._flaws) if len(trail) == 1 else (set(), [])
        source, _ = trail[-1]
        self.targets[source].add(target)
        if not (match := self._site.directory.match(target, source.id)):
            flaws.append(("file", str(target)))
            return UNRESOLVED
        other, fragment = match
        if isinstance(other, str):
            return self._attachment(other, fragment)
        linked.add(slug := self._site.slugs[other])

        part = other.part(fragment) if fragment else None
        anchor = part.anchor if part else fragment
        if anchor and not part and anchor not in other.html_ids:
            anchor = anchor_of(anchor)
            flaws.append(("part", str(target)))
        href = "" if other is self.page.note and anchor else self.root + href_of(slug)
        href += f"#{quote(anchor)}" if anchor else ""
        embeds = target.is_embed and not token.meta["in_link"] and (part or not fragment)
        if embeds and (html := self._embed(other, part, [*trail, (other, anchor)], href)):
            return Destination({}, html=html)
        return Destination({"href": href})

    def _embed(self, note: Note, part: Part | None, trail: _Trail, href: str) -> str | None:
        """Returns None if the embed would loop or pass a limit, and should be a link instead."""
        length = part.stop - part.start if part else len(note.markdown)
        is_too_deep = trail[-1] in trail[:-1] or len(trail) > 1 + MAX_EMBED_DEPTH
        if is_too_deep or _COST_OF_EMBED + length > self._room:
            return None
        text = note.text_of(part) if part else note.markdown
        scope, tokens = str(next(self._embeds)), note.parse(text if part else None)
        # A short part can use long footnotes and addresses from elsewhere in its note.
        addresses = sum(len(str(value)) for t in inlines(tokens) for value in t.attrs.values())
        self._room -= _COST_OF_EMBED + max(length, len(text), addresses)
        if tokens and tokens[0].tag == "h1" and plain_text(tokens[1:2]) == note.title:
            del tokens[:3]  # The link above the embed already gives the title.
        for token in tokens:
            token.attrs.pop("id", None)
        prose.resolve(tokens, partial(self._destination, trail))
        list(typeset(tokens))  # Its flaws are reported for its own page.
        source = f'<a class="embed-source" href="{escape(href)}">{escape(note.title)}</a>'
        return f'<div class="embed">{source}\n{to_html(tokens, scope)}</div>'

    def _attachment(self, path: str, fragment: str) -> Destination:
        self._assets.add(published := self._site.asset_paths[path])
        if not is_media(path):
            return Destination({"href": self.root + published, "download": basename(path)})
        # A PDF viewer reads a fragment such as `#page=3`.
        href = self.root + published + (f"#{quote(fragment, safe='=,')}" if fragment else "")
        return Destination({"href": href}, content_type_of(path).partition("/")[0])


def href_of(slug: str) -> str:
    return quote(f"n/{slug}/") if slug else ""


def _asset_path(path: str, file: Attachment) -> str:
    extension = found[1].lower() if (found := _EXTENSION.search(path)) else "bin"
    return f"assets/{file.sha256[:16]}.{extension}"


def _outside(token: Token) -> Destination | None:
    """Shows an image only from an https address, since browsers block others on a safe page."""
    destination = prose.on_the_web(token)
    if destination and token.type == "image" and "not_a_picture" not in token.meta:
        address = str(token.attrs["src"]).lower()
        is_other_medium = is_media(address) and not content_type_of(address).startswith("image/")
        if address.startswith("https:") and not (is_other_medium or _FRAMED_HOSTS.match(address)):
            return destination._replace(medium="image")
    return destination


def _all_tags(note: Note, tokens: list[Token]) -> list[str]:
    tags: dict[str, str] = {}
    for tag in (*note.tags, *(t.content[1:] for t in inlines(tokens) if t.type == "tag")):
        tags.setdefault(fold(tag), tag)
    return list(tags.values())


def _first_paragraph(tokens: list[Token]) -> str:
    """Returns the first one that has words of its own, and not only pictures and tags."""
    for opening, text in pairwise(tokens):
        if opening.type == "paragraph_open":
            words = [token for token in text.children or () if token.type != "image"]
            if plain_text(token for token in words if token.type != "tag"):
                return plain_text(words)
    return ""
