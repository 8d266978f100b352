"""Readies parsed Markdown for a page: each link is resolved, or else reduced to its label."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it.token import Token

from gateway.render.markdown.syntax import address_of, plain_text
from gateway.render.markdown.text import UniqueNames, slugify

_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Heading(NamedTuple):
    tag: str
    anchor: str
    text: str


class Destination(NamedTuple):
    attributes: dict[str, str | int | float]
    medium: str = ""  # the first half of an attachment's content type


Resolver = Callable[[Token], Destination | None]


def on_the_web(token: Token) -> Destination | None:
    address = str(address_of(token))
    return Destination({"href": address, "rel": "noreferrer"}) if _WEB.match(address) else None


def resolve(tokens: list[Token], destination_of: Resolver) -> None:
    for token in tokens:
        if token.children:
            token.children = list(_resolved(token.children, destination_of))
        elif style := token.attrs.pop("style", None):  # a cell's, which the CSP would block
            token.attrs["class"] = str(style).removeprefix("text-align:")


def anchor_headings(tokens: list[Token], anchors: UniqueNames) -> list[Heading]:
    headings = []
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            text = plain_text([content])
            opening.attrs["id"] = anchor = anchors.claim(slugify(text))
            headings.append(Heading(opening.tag, anchor, text))
    return headings


def _resolved(tokens: list[Token], destination_of: Resolver) -> Iterator[Token]:
    open_links: list[bool] = []  # whether each one is kept
    for token in tokens:
        if token.type == "image":
            yield from _embedded(token, destination_of(token), in_link=any(open_links))
        elif token.type == "link_open":
            destination = destination_of(token)
            open_links.append(destination is not None)
            if destination:
                token.attrs |= destination.attributes
                yield token
        elif token.type != "link_close" or open_links.pop():
            yield token


def _embedded(image: Token, destination: Destination | None, in_link: bool) -> list[Token]:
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


def _element(tag: str, attributes: dict[str, str | int | float], label: Token) -> list[Token]:
    return [Token("embed_open", tag, 1, attributes), label, Token("embed_close", tag, -1)]
