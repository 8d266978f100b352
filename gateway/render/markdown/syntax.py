"""The Markdown dialect: CommonMark, tables, task lists, strikethrough, footnotes, wiki links."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

from gateway.render.markdown.bounds import bound_work
from gateway.render.markdown.text import one_line

# `[[1]](address)` is an ordinary link whose text has brackets.
WIKI_LINK = re.compile(r"(!?)\[\[([^\[\]|\n]{1,1024})(?:\|([^\[\]\n]{0,1024}))?\]\](?!\()")
_IMAGE_SIZE = re.compile(r"([0-9]{1,4})(?:x[0-9]{1,4})?")


def parse(text: str) -> list[Token]:
    return _PARSER.parse(text)


def parse_blocks(text: str) -> list[Token]:
    """The quick half of `parse`: the text of paragraphs and headings is left as it is."""
    tokens: list[Token] = []
    _PARSER.block.parse(text, _PARSER, {}, tokens)
    return tokens


def to_html(tokens: list[Token], scope: str | None = None) -> str:
    """`scope` keeps the footnotes of several texts on one page apart."""
    html: str = _PARSER.renderer.render(tokens, _PARSER.options, {"docId": scope})
    return html


def inlines(tokens: Iterable[Token]) -> Iterator[Token]:
    return (child for token in tokens for child in token.children or ())


def address_of(token: Token) -> str | None:
    """What a link or an embed points at, percent-encoded."""
    attribute = {"link_open": "href", "image": "src"}.get(token.type)
    return str(token.attrs[attribute]) if attribute else None


def plain_text(tokens: Iterable[Token]) -> str:
    """What a reader sees, which leaves out the addresses of links."""
    return one_line("".join(map(_words, tokens)))


def _words(token: Token) -> str:
    if token.type in ("inline", "image"):
        return "".join(map(_words, token.children or ()))
    if token.type in ("text", "text_special", "code_inline", "fence", "code_block"):
        return token.content
    return " " if token.block or token.type.endswith("break") else ""


def _wiki_link(state: StateInline, silent: bool) -> bool:
    """Emits the tokens of an ordinary link or image, so that there is one kind to resolve."""
    if not (found := WIKI_LINK.match(state.src, state.pos, state.posMax)):
        return False
    state.pos = found.end()
    if silent:
        return True
    embed, target, label = (part.strip() for part in found.groups(""))
    address = quote(target, safe="/#")
    if embed:
        image = state.push("image", "img", 0)
        image.attrs = {"src": address, "alt": ""}
        if size := _IMAGE_SIZE.fullmatch(label):
            image.attrs["width"], label = size[1], ""
        image.children = [Token("text", "", 0, content=label or target)]
        image.meta["wiki"] = True
    else:
        link = state.push("link_open", "a", 1)
        link.attrs, link.meta = {"href": address}, {"wiki": True}
        state.push("text", "", 0).content = label or target.removeprefix("#")
        state.push("link_close", "a", -1)
    return True


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # `body` decides, and keeps the label of a link that it refuses


_PARSER = _Parser("commonmark", {"html": False, "xhtmlOut": False})
_PARSER.enable(["table", "strikethrough"]).use(tasklists_plugin).use(footnote_plugin, inline=False)
_PARSER.use(bound_work)
_PARSER.inline.ruler.before("link", "wiki_link", _wiki_link)
