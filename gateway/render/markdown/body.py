"""A note's Markdown as HTML, with each link resolved or else reduced to its label."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.markdown.attachments import Attachments, is_media
from gateway.render.markdown.links import Directory, target_of
from gateway.render.markdown.notes import Note
from gateway.render.markdown.places import Place
from gateway.render.markdown.syntax import address_of, plain_text, to_html
from gateway.render.markdown.text import UniqueNames, abridge, slugify
from gateway.site.content_types import OCTETS

SUMMARY_BYTES = 240

_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Heading(NamedTuple):
    tag: str
    anchor: str
    text: str


class _Destination(NamedTuple):
    attributes: dict[str, str | int | float]
    medium: str = ""  # the first half of an attachment's content type


class Body:
    def __init__(
        self,
        note: Note,
        places: Mapping[Note, Place],
        directory: Directory,
        attachments: Attachments,
    ) -> None:
        self.links: set[Note] = set()
        self._note = note
        self._places = places
        self._directory = directory
        self._attachments = attachments

        tokens = note.parse()
        self.text = plain_text(tokens)
        self.summary = abridge(note.description or _first_paragraph(tokens), SUMMARY_BYTES)
        self.headings = list(_anchor_headings(tokens))
        self.title_anchor = ""
        if tokens and tokens[0].type == "heading_open" and self.headings[0].text == note.title:
            self.title_anchor = self.headings.pop(0).anchor
        for token in tokens:
            if token.children:
                token.children = list(self._resolved(token.children))
            elif style := token.attrs.pop("style", None):  # a cell's, which the CSP would block
                token.attrs["class"] = str(style).removeprefix("text-align:")
        # The page sets the title above the description and the tags.
        self.title_html = to_html(tokens[1:2]) if self.title_anchor else ""
        self.html = to_html(tokens[3:] if self.title_anchor else tokens)

    def _resolved(self, tokens: list[Token]) -> Iterator[Token]:
        open_links: list[bool] = []  # whether each one is kept
        for token in tokens:
            if token.type == "image":
                yield from self._embedded(token, in_link=any(open_links))
            elif token.type == "link_open":
                destination = self._destination(token)
                open_links.append(destination is not None)
                if destination:
                    token.attrs |= destination.attributes
                    yield token
            elif token.type != "link_close" or open_links.pop():
                yield token

    def _embedded(self, image: Token, in_link: bool) -> list[Token]:
        destination = self._destination(image)
        label = Token("text", "", 0, content=plain_text([image]))
        if destination is None:
            return [label]
        attributes, medium = destination
        if medium == "image":
            image.attrs |= {"src": attributes["href"], "loading": "lazy"}
            return [image]
        if medium in ("audio", "video"):
            player = {"src": attributes["href"], "controls": "", "preload": "metadata"}
            return _element(medium, player, label)
        # Notes, documents, and the remote images that the CSP would block.
        label.content = label.content or str(address_of(image))
        return [label] if in_link else _element("a", attributes, label)

    def _destination(self, token: Token) -> _Destination | None:
        if not (target := target_of(token)):
            address = str(address_of(token))
            return (
                _Destination({"href": address, "rel": "noreferrer"})
                if _WEB.match(address)
                else None
            )
        root = self._places[self._note].root
        anchor = f"#{quote(slugify(target.heading))}" if target.heading else ""
        if not target.name:
            return _Destination({"href": anchor}) if anchor else None
        # A note about a picture is often named after it.
        embeds_media = token.type == "image" and is_media(target.name)
        if not embeds_media and (other := self._directory.find(target, self._note.id)):
            if other is not self._note:
                self.links.add(other)
            return _Destination({"href": root + self._places[other].href + anchor})
        if not (path := self._attachments.use(target, self._note.id)):
            return None
        content_type = self._attachments.used[path].content_type
        if content_type == OCTETS:
            return _Destination({"href": root + path, "download": posixpath.basename(target.name)})
        fragment = f"#{quote(target.heading, safe='=,')}" if target.heading else ""  # #page=3
        return _Destination({"href": root + path + fragment}, content_type.partition("/")[0])


def _element(tag: str, attributes: dict[str, str | int | float], label: Token) -> list[Token]:
    return [Token("embed_open", tag, 1, attributes), label, Token("embed_close", tag, -1)]


def _anchor_headings(tokens: list[Token]) -> Iterator[Heading]:
    anchors = UniqueNames()
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            text = plain_text([content])
            opening.attrs["id"] = anchor = anchors.claim(slugify(text))
            yield Heading(opening.tag, anchor, text)


def _first_paragraph(tokens: list[Token]) -> str:
    paragraphs = (text for opening, text in pairwise(tokens) if opening.type == "paragraph_open")
    return next(filter(None, (plain_text([text]) for text in paragraphs)), "")
