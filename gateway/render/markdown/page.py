"""A published note as a page: its HTML, its text, and what it links to and embeds."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from html import escape
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.markdown.front_matter import Value
from gateway.render.markdown.links import Directory, Match, Target, is_media, target_of
from gateway.render.markdown.notes import Note, Part, as_text
from gateway.render.markdown.options import Asset, Attachment
from gateway.render.markdown.prose import (
    UNRESOLVED,
    Destination,
    anchor_headings,
    on_the_web,
    resolve,
)
from gateway.render.markdown.raw_html import sanitize
from gateway.render.markdown.syntax import WIKI_LINK, inlines, plain_text, to_html
from gateway.render.markdown.text import UniqueNames, abridge, anchor_of, fold
from gateway.render.markdown.typesetting import Flaw, typeset
from gateway.site.content_types import OCTETS, content_type_of

SUMMARY_BYTES = 240
MAX_EMBED_DEPTH = 3

_COST_OF_EMBED = 200  # Even an empty note takes a frame and a link.
_EXTENSION = re.compile(r"\.([a-zA-Z0-9]{1,16})\Z")
# Obsidian writes a video or a post as an image, and shows it in a frame.
_FRAMED_HOSTS = re.compile(r"https://(www\.|m\.)?(youtu\.be|(youtube|vimeo|twitter|x)\.com)/")


class Site:
    """What the pages of one site share while they are rendered."""

    def __init__(
        self,
        directory: Directory,
        slugs: Mapping[Note, str],
        attachments: Mapping[str, Attachment],
        properties: list[str],
    ) -> None:
        self.directory = directory
        self.slugs = slugs
        self.hrefs = {note: quote(f"n/{slug}/") if slug else "" for note, slug in slugs.items()}
        self.properties = properties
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


class Page:
    """A note at its address. Its body is rendered on demand."""

    def __init__(self, note: Note, site: Site, room: int) -> None:
        self.note = note
        self.slug = site.slugs[note]
        self.href = site.hrefs[note]
        self.room = room  # Characters of Markdown that it may embed.
        self.site = site
        self.links: list[Page] = []
        self.backlinks: list[Page] = []
        self.relations: list[tuple[str, Page]] = []
        self.relation_backlinks: list[tuple[str, Page]] = []

    @cached_property
    def body(self) -> "Body":
        return Body(self, "../" * self.href.count("/") or "./")

    @cached_property
    def facts(self) -> Facts:
        return self.body.facts


class PropertyValue(NamedTuple):
    text: str
    href: str | None = None


class Body:
    """A note's own content as HTML, with addresses that are relative to `root`."""

    def __init__(self, page: Page, root: str) -> None:
        self.root = root
        self._note = note = page.note
        self._site = site = page.site
        self._room = page.room
        self._embeds = 0
        self._linked: set[Note] = set()
        self._assets: set[str] = set()
        self._flaws: list[Flaw] = []

        tokens = note.parse()
        text, tags = plain_text(tokens), _all_tags(note, tokens)
        summary = abridge(note.description or _first_paragraph(tokens), SUMMARY_BYTES)
        self.properties = {
            key: values
            for key in site.properties
            if (values := list(self._property_values(note.members.get(fold(key)))))
        }
        self.headings = anchor_headings(tokens, UniqueNames())
        resolve(tokens, partial(self._destination, [Match(note.id)]))
        self._flaws += typeset(tokens)
        if "excalidraw-plugin" in note.members:
            self._flaws.append(("plugin", "Excalidraw"))
        # The page sets the title above the description and the tags.
        self.title_anchor = self.title_html = ""
        if tokens and tokens[0].type == "heading_open" and self.headings[0].text == note.title:
            self.title_anchor = self.headings.pop(0).anchor
            self.title_html, tokens = sanitize(to_html(tokens[1:2])), tokens[3:]
        # An embed closes the paragraph that it stands in, which leaves empty ones around it.
        self.html = sanitize(to_html(tokens)).replace("<p></p>", "")
        links = sorted(site.slugs[other] for other in self._linked - {note})
        embedded = page.room - self._room
        self.facts = Facts(text, summary, tags, links, sorted(self._assets), self._flaws, embedded)

    def _destination(self, trail: list[Match], token: Token) -> Destination | None:
        """Resolves a link of the last note in `trail`, which starts with the page's own."""
        if not (target := target_of(token)):
            return _outside(token)
        # An embedded note's links and flaws are counted on its own page.
        linked, flaws = (self._linked, self._flaws) if len(trail) == 1 else (set(), [])
        match = self._site.directory.match(target, trail[-1].path)
        if match and match.is_attachment:
            return self._attachment(match)
        if not (match and (other := self._site.directory.notes.get(match.path))):
            flaws.append(("file", str(target)[:200]))
            return UNRESOLVED
        linked.add(other)

        part = other.part(match.fragment) if match.fragment else None
        anchor = part.anchor if part else match.fragment
        if anchor and not part and anchor not in other.html_ids:
            anchor = anchor_of(anchor)
            flaws.append(("part", str(target)[:200]))
        href = "" if other is self._note and anchor else self.root + self._site.hrefs[other]
        href += f"#{quote(anchor)}" if anchor else ""
        embeds = target.is_embed and not token.meta["in_link"] and (part or not match.fragment)
        if embeds and (html := self._embed(other, part, [*trail, Match(other.id, anchor)], href)):
            return Destination({}, html=html)
        return Destination({"href": href})

    def _embed(self, note: Note, part: Part | None, trail: list[Match], href: str) -> str | None:
        """Returns None if the embed would loop or pass a limit, and should be a link instead."""
        length = part.stop - part.start if part else len(note.markdown)
        is_too_deep = trail[-1] in trail[:-1] or len(trail) > 1 + MAX_EMBED_DEPTH
        if is_too_deep or _COST_OF_EMBED + length > self._room:
            return None
        self._embeds += 1
        text = note.text_of(part) if part else note.markdown
        scope, tokens = str(self._embeds), note.parse(text if part else None)
        # A short part can use long footnotes and addresses from elsewhere in its note.
        addresses = sum(len(str(value)) for t in inlines(tokens) for value in t.attrs.values())
        self._room -= _COST_OF_EMBED + max(length, len(text), addresses)
        if tokens and tokens[0].tag == "h1" and plain_text(tokens[1:2]) == note.title:
            del tokens[:3]  # The link above the embed already gives the title.
        for token in tokens:
            token.attrs.pop("id", None)
        resolve(tokens, partial(self._destination, trail))
        list(typeset(tokens))
        source = f'<a class="embed-source" href="{escape(href)}">{escape(note.title)}</a>'
        return f'<div class="embed">{source}\n{to_html(tokens, scope)}</div>'

    def _attachment(self, match: Match) -> Destination:
        self._assets.add(path := self._site.asset_paths[match.path])
        if not is_media(match.path):
            name = posixpath.basename(match.path)
            return Destination({"href": self.root + path, "download": name})
        # A PDF viewer reads a fragment such as `#page=3`.
        fragment = f"#{quote(match.fragment, safe='=,')}" if match.fragment else ""
        medium = content_type_of(match.path).partition("/")[0]
        return Destination({"href": self.root + path + fragment}, medium)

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
                if other := self._site.directory.find(Target.named(link[2]), self._note.id):
                    self._linked.add(other)
                href = self.root + self._site.hrefs[other] if other else None
                yield PropertyValue(link[3] or link[2], href)
            elif re.fullmatch(r"https?://\S+", text):
                yield PropertyValue(text, text)
            else:
                yield PropertyValue(WIKI_LINK.sub(lambda link: link[3] or link[2], text))


def _asset_path(path: str, file: Attachment) -> str:
    extension = found[1].lower() if (found := _EXTENSION.search(path)) else "bin"
    return f"assets/{file.sha256[:16]}.{extension}"


def _outside(token: Token) -> Destination | None:
    """Shows an image only from an https address, since browsers block others on a safe page."""
    destination = on_the_web(token)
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
