"""Readies parsed Markdown for a page: its links, its headings, its formulas and its code."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple
from xml.etree.ElementTree import tostring

from markdown_it.token import Token

from gateway.render.markdown.syntax import address_of, plain_text
from gateway.render.markdown.text import WITHHELD, UniqueNames, abridge, anchor_of

MAX_FORMULA_LENGTH = 8 * 1024
MAX_HIGHLIGHTED_LENGTH = 32 * 1024

_WEB = re.compile(r"https?://|mailto:|tel:", re.IGNORECASE)
_IMAGE_SIZE = re.compile(r"(?:\A|\|)\s*([0-9]{1,4})(?:x[0-9]{1,4})?\Z")
# Macros that call one another can expand a short formula without limit.
_DEFINES_MACRO = re.compile(r"\\(?:(?:re)?new(?:command|environment)|def|DeclareMathOperator)")


class Heading(NamedTuple):
    tag: str
    anchor: str
    text: str


class Destination(NamedTuple):
    """Where a link or an embed leads."""

    attributes: dict[str, str | int | float]
    medium: str = ""  # This is the first half of an attachment's content type.
    html: str = ""  # This is an embedded note, which takes the place of the link.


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


def anchor_headings(tokens: list[Token], anchors: UniqueNames) -> list[Heading]:
    headings = []
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            text = plain_text([content])
            opening.attrs["id"] = anchor = anchors.claim(anchor_of(text))
            headings.append(Heading(opening.tag, anchor, text))
    return headings


def _resolved(tokens: list[Token], destination_of: Resolver) -> Iterator[Token]:
    open_tags: list[str] = []  # These are the tags that the open links have become, if any.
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
        return [_markup(html)]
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


def typeset(tokens: list[Token]) -> None:
    """Turns the tokens that only notes have into HTML, which must then be sanitized."""
    for position, token in enumerate(tokens):
        if token.tag == "math":
            tokens[position] = _markup(_formula(token.content, token.type != "math_inline"))
        elif token.type == "fence" and (code := _highlighted(token)):
            tokens[position] = _markup(code)
        elif token.type == "tag":
            tokens[position] = _markup(f'<span class="tag">{escape(token.content)}</span>')
        elif token.type == "checkbox":
            # An <input> is not used, so that the sanitizer need allow no part of a form.
            label = escape(abridge(plain_text(tokens[1:]), 120) or "Task")
            state = "true" if token.meta["checked"] else "false"
            tokens[position] = _markup(
                f'<span class="task-list-item-checkbox" role="checkbox" aria-checked="{state}" '
                f'aria-disabled="true" aria-label="{label}"></span>'
            )
        elif token.type == "inline" and token.children:
            typeset(token.children)


def _markup(html: str) -> Token:
    return Token("html_inline", "", 0, content=html)


@lru_cache(maxsize=1024)
def _formula(source: str, is_block: bool) -> str:
    """MathML, or the source as code if it cannot be converted."""
    from latex2mathml.converter import convert_to_element

    as_code = f'<code class="formula">{escape(source.strip())}</code>'
    if len(source) > MAX_FORMULA_LENGTH or _DEFINES_MACRO.search(source):
        return as_code
    try:
        math = convert_to_element(source, display="block" if is_block else "inline")
        # The converter writes symbols as character references inside the elements' text.
        return tostring(math, encoding="unicode").replace("&amp;#x", "&#x")
    except Exception:  # Its errors for bad input have no common base class.
        return as_code


def _highlighted(fence: Token) -> str | None:
    language = re.split(r"[\s{:,]", fence.info.strip().lower())[0]
    if not language or len(fence.content) > MAX_HIGHLIGHTED_LENGTH:
        return None
    if not (lexer := _lexer(language)):
        return None
    from pygments import highlight

    code = highlight(fence.content, lexer, _formatter())
    anchor = f' id="{fence.attrs["id"]}"' if "id" in fence.attrs else ""
    return f'<pre{anchor}><code class="language-{escape(language)}">{code}</code></pre>\n'


@lru_cache(maxsize=256)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    # Plugins are left out, so that a page does not depend on what else the machine has installed.
    is_known = any(language in aliases for _, aliases, _, _ in get_all_lexers(plugins=False))
    return get_lexer_by_name(language, stripnl=False) if is_known else None


@cache
def _formatter() -> Any:
    from pygments.formatters.html import HtmlFormatter

    return HtmlFormatter(nowrap=True, classprefix="code-")
