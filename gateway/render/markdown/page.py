"""A published note as a page: its HTML, its text, and what it links to and embeds."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import partial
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
    typeset,
)
from gateway.render.markdown.raw_html import sanitize
from gateway.render.markdown.syntax import WIKI_LINK, inlines, plain_text, to_html
from gateway.render.markdown.text import UniqueNames, abridge, anchor_of, fold
from gateway.site.content_types import OCTETS, content_type_of

SUMMARY_BYTES = 240
MAX_EMBED_DEPTH = 3
MAX_EMBEDDED_IN_PAGE = 512 * 1024  # These limits count characters of Markdown.
EMBEDDED_IN_ANY_SITE = 2**20  # A site may embed this much, and twice its own text besides.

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
        self.assets: dict[str, Asset] = {}  # These are keyed by their paths in the site.
        self.room_for_embeds = EMBEDDED_IN_ANY_SITE + 2 * sum(len(n.markdown) for n in slugs)
        self._attachments = attachments

    def publish_attachment(self, path: str) -> str:
        """Returns its path in the site, which is named by its content."""
        extension = found[1].lower() if (found := _EXTENSION.search(path)) else "bin"
        published = f"assets/{self._attachments[path].sha256[:16]}.{extension}"
        content_type = content_type_of(path) if is_media(path) else OCTETS
        self.assets.setdefault(published, Asset(path, content_type))
        return published


class Relation(NamedTuple):
    predicate: str
    page: "Page"


class PropertyValue(NamedTuple):
    text: str
    href: str | None = None


class Page:
    def __init__(self, note: Note, site: Site, *, at_root: bool = False) -> None:
        """Addresses are relative, so a note that is also shown `at_root` is rendered again."""
        self.note = note
        self.slug = site.slugs[note]
        self.href = site.hrefs[note]
        self.root = "./" if at_root or not self.slug else "../" * self.href.count("/")
        self.linked_notes: set[Note] = set()
        self.unresolved: list[Target] = []
        self.missing_parts: list[Target] = []  # These lead to a note, but to nothing in it.
        # These four are filled in once every page exists.
        self.links: list[Page] = []
        self.backlinks: list[Page] = []
        self.relations: list[Relation] = []
        self.relation_backlinks: list[Relation] = []
        self._site = site
        self._room_for_embeds = MAX_EMBEDDED_IN_PAGE
        self._embeds = 0

        tokens = note.parse()
        self.text = plain_text(tokens)
        self.summary = abridge(note.description or _first_paragraph(tokens), SUMMARY_BYTES)
        self.tags = _all_tags(note, tokens)
        self.properties = {
            key: values
            for key in site.properties
            if (values := list(self._property_values(note.members.get(fold(key)))))
        }
        self.headings = anchor_headings(tokens, UniqueNames())
        self._finish(tokens, [Match(note.id)])
        # The page sets the title above the description and the tags.
        self.title_anchor = self.title_html = ""
        if tokens and tokens[0].type == "heading_open" and self.headings[0].text == note.title:
            self.title_anchor = self.headings.pop(0).anchor
            self.title_html, tokens = sanitize(to_html(tokens[1:2])), tokens[3:]
        # An embed closes the paragraph that it stands in, which leaves empty ones around it.
        self.html = sanitize(to_html(tokens)).replace("<p></p>", "")

    def _finish(self, tokens: list[Token], trail: list[Match]) -> None:
        """`trail` starts with this page's note, and ends with the one that `tokens` are from."""
        resolve(tokens, partial(self._destination, trail))
        typeset(tokens)

    def _destination(self, trail: list[Match], token: Token) -> Destination | None:
        if not (target := target_of(token)):
            return _outside(token)
        is_own = len(trail) == 1  # An embedded note's links are counted on its own page.
        match = self._site.directory.match(target, trail[-1].path)
        if match and match.is_attachment:
            return self._attachment(match)
        if not (match and (other := self._site.directory.notes.get(match.path))):
            self.unresolved += [target] if is_own else []
            return UNRESOLVED
        if is_own and other is not self.note:
            self.linked_notes.add(other)

        part = other.part(match.fragment) if match.fragment else None
        anchor = part.anchor if part else match.fragment and anchor_of(match.fragment)
        if match.fragment and not part:
            if match.fragment in other.html_ids:
                anchor = match.fragment
            elif is_own:
                self.missing_parts.append(target)
        href = "" if other is self.note and anchor else self.root + self._site.hrefs[other]
        href += f"#{quote(anchor)}" if anchor else ""
        embeds = target.is_embed and not token.meta["in_link"] and (part or not match.fragment)
        if embeds and (html := self._embed(other, part, [*trail, Match(other.id, anchor)], href)):
            return Destination({}, html=html)
        return Destination({"href": href})

    def _embed(self, note: Note, part: Part | None, trail: list[Match], href: str) -> str | None:
        """None if the embed would loop or pass a limit, and should be a link instead."""
        if trail[-1] in trail[:-1] or len(trail) > 1 + MAX_EMBED_DEPTH:
            return None
        cost = _COST_OF_EMBED + (note.length_of(part) if part else len(note.markdown))
        if cost > min(self._room_for_embeds, self._site.room_for_embeds):
            return None
        self._embeds += 1
        scope, tokens = str(self._embeds), note.parse(note.text_of(part) if part else None)
        # A short part can use a long address that is defined elsewhere in its note.
        cost = max(cost, sum(len(str(v)) for t in inlines(tokens) for v in t.attrs.values()))
        self._room_for_embeds -= cost
        self._site.room_for_embeds -= cost
        if tokens and tokens[0].tag == "h1" and plain_text(tokens[1:2]) == note.title:
            del tokens[:3]  # The link above the embed already gives the title.
        for token in tokens:
            token.attrs.pop("id", None)
        self._finish(tokens, trail)
        source = f'<a class="embed-source" href="{escape(href)}">{escape(note.title)}</a>'
        return f'<div class="embed">{source}\n{to_html(tokens, scope)}</div>'

    def _attachment(self, match: Match) -> Destination:
        path = self._site.publish_attachment(match.path)
        content_type = self._site.assets[path].content_type
        href = self.root + path
        if content_type == OCTETS:
            return Destination({"href": href, "download": posixpath.basename(match.path)})
        # A PDF viewer reads a fragment such as `#page=3`.
        fragment = f"#{quote(match.fragment, safe='=,')}" if match.fragment else ""
        return Destination({"href": href + fragment}, content_type.partition("/")[0])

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
                other = self._site.directory.find(Target.named(link[2]), self.note.id)
                self.linked_notes |= {other} - {self.note} if other else set()
                href = self.root + self._site.hrefs[other] if other else None
                yield PropertyValue(link[3] or link[2], href)
            elif re.fullmatch(r"https?://\S+", text):
                yield PropertyValue(text, text)
            else:
                yield PropertyValue(WIKI_LINK.sub(lambda link: link[3] or link[2], text))


def _outside(token: Token) -> Destination | None:
    """An image is shown only from an https address, since browsers block others on a safe page."""
    destination = on_the_web(token)
    if destination and token.type == "image" and "not_a_picture" not in token.meta:
        address = str(token.attrs["src"]).lower()
        is_other_medium = is_media(address) and not content_type_of(address).startswith("image/")
        if address.startswith("https:") and not (is_other_medium or _FRAMED_HOSTS.match(address)):
            return destination._replace(medium="image")
    return destination


def _all_tags(note: Note, tokens: list[Token]) -> list[str]:
    tags: dict[str, str] = {}
    for tag in (token.content[1:] for token in inlines(tokens) if token.type == "tag"):
        tags.setdefault(fold(tag), tag)
    declared = set(map(fold, note.tags))
    return note.tags + [tag for folded, tag in tags.items() if folded not in declared]


def _first_paragraph(tokens: list[Token]) -> str:
    """The first one that has words of its own, and not only pictures and tags."""
    for opening, text in pairwise(tokens):
        if opening.type == "paragraph_open":
            words = [token for token in text.children or () if token.type != "image"]
            if plain_text(token for token in words if token.type != "tag"):
                return plain_text(words)
    return ""
