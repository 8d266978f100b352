"""Readies parsed Markdown for a page: its links, its embeds and its headings."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it.token import Token

from gateway.render.markdown.raw_html import markup
from gateway.render.markdown.syntax import address_of, plain_text
from gateway.render.markdown.text import WITHHELD, UniqueNames, anchor_of

_WEB = re.compile(r"https?://|mailto:|tel:", re.IGNORECASE)
_IMAGE_SIZE = re.compile(r"(?:\A|\|)\s*([0-9]{1,4})(?:x[0-9]{1,4})?\Z")


class Heading(NamedTuple):
    tag: str
    anchor: str
    text: str
    line: int


class Destination(NamedTuple):
    """Where a link or an embed leads."""

    attributes: dict[str, str | int | float]
    medium: str = ""  # The first half of an attachment's content type.
    html: str = ""  # An embedded note, which takes the place of the link.


UNRESOLVED = Destination({"class": "unresolved", "title": "Not published"})
Resolver = Callable[[Token], Destination | None]


def on_the_web(token: Token) -> Destination | None:
    address = str(address_of(token))
    return Destination({"href": address, "rel": "noreferrer"}) if _WEB.match(address) else None


def resolve(tokens: list[Token], destination_of: Resolver) -> None:
    """Points each link at its destination. One that has none is reduced to its label."""
    for token in tokens:
        if token.children:
            token.children = list(_resolved(token.children, destination_of))
        elif style := token.attrs.pop("style", None):  # The CSP would block a cell's alignment.
            token.attrs["class"] = str(style).removeprefix("text-align:")


def anchor_headings(tokens: list[Token], anchors: UniqueNames | None = None) -> list[Heading]:
    headings, anchors = [], anchors or UniqueNames()
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open" and opening.map:
            text = plain_text([content])
            opening.attrs["id"] = anchor = anchors.claim(anchor_of(text))
            headings.append(Heading(opening.tag, anchor, text, opening.map[0]))
    return headings


def _resolved(tokens: list[Token], destination_of: Resolver) -> Iterator[Token]:
    open_tags: list[str] = []  # The tags that the open links have become, if any.
    for token in tokens:
        if token.type == "image":
            token.meta["in_link"] = "a" in open_tags
            yield from _embedded(token, destination_of(token))
        elif token.type == "link_open":
            destination = destination_of(token)
            if destination is UNRESOLVED:
                token.tag, token.attrs = "span", {}
            open_tags.append(token.tag if destination else "")
            if destination:
                token.attrs |= destination.attributes
                yield token
        elif token.type != "link_close":
            yield token
        elif tag := open_tags.pop():
            yield Token("link_close", tag, -1)


def _embedded(image: Token, destination: Destination | None) -> list[Token]:
    label = Token("text", "", 0, content=plain_text([image]))
    if destination is None:
        return [label]
    attributes, medium, html = destination
    if html:
        return [markup(html)]
    if medium == "image":
        if size := _IMAGE_SIZE.search(label.content):
            image.attrs["width"], label.content = size[1], label.content[: size.start()]
        image.attrs |= {"src": attributes["href"], "loading": "lazy"}
        image.attrs |= {"referrerpolicy": "no-referrer"} if "rel" in attributes else {}
        image.children = [label]
        return [image]
    if medium in ("audio", "video"):
        player = {"src": attributes["href"], "controls": "", "preload": "metadata"}
        return _element(medium, player, label)
    if destination is UNRESOLVED:
        label.content = label.content or WITHHELD
        return _element("span", attributes, label)
    label.content = label.content or str(address_of(image))
    return [label] if image.meta["in_link"] else _element("a", attributes, label)


def _element(tag: str, attributes: dict[str, str | int | float], label: Token) -> list[Token]:
    return [Token("embed_open", tag, 1, attributes), label, Token("embed_close", tag, -1)]
