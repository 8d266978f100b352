"""A note's Markdown as HTML, with its links to notes and attachments."""

import posixpath
from collections.abc import Mapping
from itertools import pairwise
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.markdown.attachments import Attachments, is_media
from gateway.render.markdown.links import Directory, target_of
from gateway.render.markdown.notes import Note
from gateway.render.markdown.places import Place
from gateway.render.markdown.prose import Destination, anchor_headings, on_the_web, resolve
from gateway.render.markdown.syntax import plain_text, to_html
from gateway.render.markdown.text import UniqueNames, abridge, slugify
from gateway.site.content_types import OCTETS

SUMMARY_BYTES = 240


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
        self.headings = anchor_headings(tokens, UniqueNames())
        self.title_anchor = ""
        if tokens and tokens[0].type == "heading_open" and self.headings[0].text == note.title:
            self.title_anchor = self.headings.pop(0).anchor
        resolve(tokens, self._destination)
        # The page sets the title above the description and the tags.
        self.title_html = to_html(tokens[1:2]) if self.title_anchor else ""
        self.html = to_html(tokens[3:] if self.title_anchor else tokens)

    def _destination(self, token: Token) -> Destination | None:
        if not (target := target_of(token)):
            return on_the_web(token)
        root = self._places[self._note].root
        anchor = f"#{quote(slugify(target.heading))}" if target.heading else ""
        if not target.name:
            return Destination({"href": anchor}) if anchor else None
        # A note about a picture is often named after it.
        embeds_media = token.type == "image" and is_media(target.name)
        if not embeds_media and (other := self._directory.find(target, self._note.id)):
            if other is not self._note:
                self.links.add(other)
            return Destination({"href": root + self._places[other].href + anchor})
        if not (path := self._attachments.use(target, self._note.id)):
            return None
        content_type = self._attachments.used[path].content_type
        if content_type == OCTETS:
            return Destination({"href": root + path, "download": posixpath.basename(target.name)})
        fragment = f"#{quote(target.heading, safe='=,')}" if target.heading else ""  # #page=3
        return Destination({"href": root + path + fragment}, content_type.partition("/")[0])


def _first_paragraph(tokens: list[Token]) -> str:
    paragraphs = (text for opening, text in pairwise(tokens) if opening.type == "paragraph_open")
    return next(filter(None, (plain_text([text]) for text in paragraphs)), "")
