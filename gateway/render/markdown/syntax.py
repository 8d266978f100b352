"""The two Markdown dialects, as parsers that turn text into tokens.

The basic one is CommonMark with tables, task lists, strikethrough, footnotes and wiki links, and
documents use it. Notes add what note-taking apps write: callouts, block ids, highlights, tags,
bare addresses, formulas and some HTML.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise, takewhile
from typing import Any, Literal
from urllib.parse import quote

from linkify_it import LinkifyIt
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.rules_inline.state_inline import Delimiter, Scanned
from markdown_it.token import Token
from markdown_it.utils import EnvType
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

from gateway.render.markdown.bounds import BoundedInlineParser, bound_work
from gateway.render.markdown.raw_html import raw_html_plugin
from gateway.render.markdown.text import is_word_character, one_line

Dialect = Literal["basic", "note"]

# `[[1]](address)` is an ordinary link whose text has brackets.
WIKI_PATTERN = r"\[\[([^\[\]|\n]{1,1024})(?:\|([^\[\]\n]{0,1024}))?\]\](?!\()"
WIKI_LINK = re.compile(f"(!?){WIKI_PATTERN}")
MAX_TAG_LENGTH = 100

_CALLOUT = re.compile(r"\[!([\w-]{1,40})(?:\|[^\]\n]*)?\]([+-]?)[ \t]*(.*)\n?")
_BLOCK_ID = re.compile(r"(?:\A|(?<=\s)|(?<=\]\]))\^[a-zA-Z0-9-]{1,100}\Z")
_CJK = re.compile(
    "[\u1100-\u11ff\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef"
    "\U00020000-\U0003ffff]"
)
# Chinese and Japanese put no space between an address and the punctuation that follows it.
_BARE_ADDRESS = re.compile("[^\\s\u3000-\u303f\uff01-\uff20]{0,2048}")
_TEXT_TOKENS = {"text", "text_special", "code_inline", "fence", "code_block", "tag"}


def parse(text: str, dialect: Dialect = "basic", env: EnvType | None = None) -> list[Token]:
    return _parser(dialect).parse(text, env)


def parse_blocks(text: str, dialect: Dialect) -> list[Token]:
    """Does the quick half of `parse`, which leaves the text of paragraphs and headings as it is."""
    parser, tokens = _parser(dialect), list[Token]()
    parser.block.parse(text, parser, {}, tokens)
    return tokens


def to_html(tokens: list[Token], scope: str | None = None) -> str:
    """Renders tokens. `scope` keeps the footnotes of several texts on one page apart."""
    parser = _parser("basic")
    return str(parser.renderer.render(tokens, parser.options, {"docId": scope}))


def inlines(tokens: Iterable[Token]) -> Iterator[Token]:
    return (child for token in tokens for child in token.children or ())


def address_of(token: Token) -> str | None:
    """Returns what a link or an embed points at, percent-encoded."""
    attribute = {"link_open": "href", "image": "src"}.get(token.type)
    return str(token.attrs[attribute]) if attribute else None


def plain_text(tokens: Iterable[Token]) -> str:
    """Returns what a reader sees, which leaves out the addresses of links."""
    return one_line("".join(map(_words, tokens)))


def _words(token: Token) -> str:
    if token.type in ("inline", "image"):
        return "".join(map(_words, token.children or ()))
    if token.type in _TEXT_TOKENS or token.tag == "math":
        return f" {token.content} " if token.block else token.content
    return " " if token.block or token.type.endswith("break") or "spaced" in token.meta else ""


def _wiki_link(state: StateInline, silent: bool) -> bool:
    """Emits the tokens of an ordinary link or image, so that there is one kind to resolve."""
    if not (found := WIKI_LINK.match(state.src, state.pos, state.posMax)):
        return False
    state.pos = found.end()
    if silent:
        return True
    embed, target, label = (part.strip() for part in found.groups(""))
    target = target.removesuffix("\\")  # Authors escape the bar out of habit from tables.
    address = quote(target, safe="/#")
    if embed:
        image = state.push("image", "img", 0)
        image.attrs, image.meta = {"src": address, "alt": ""}, {"wiki": True}
        if size := re.fullmatch(r"(?:(.*)\|)?\s*([0-9]{1,4})(?:x[0-9]{1,4})?", label):
            image.attrs["width"], label = size[2], size[1]
        image.children = [Token("text", "", 0, content=label or target)]
    else:
        link = state.push("link_open", "a", 1)
        link.attrs, link.meta = {"href": address}, {"wiki": True}
        state.push("text", "", 0).content = label or target.removeprefix("#")
        state.push("link_close", "a", -1)
    return True


def _tag(state: StateInline, silent: bool) -> bool:
    """Reads `#tag`. As in Obsidian, it follows a space and is not only digits."""
    start, source = state.pos, state.src
    if source[start] != "#" or silent or state.linkLevel or source[start - 1 : start].strip():
        return False
    ahead = source[start + 1 : min(state.posMax, start + 2 + MAX_TAG_LENGTH)]
    name = "".join(takewhile(lambda c: c in "_-/" or is_word_character(c), ahead))
    if not any(map(str.isalpha, name)) or len(name) > MAX_TAG_LENGTH:
        return False
    state.push("tag", "span", 0).content = f"#{name}"
    state.pos += 1 + len(name)
    return True


def _mark_delimiter(state: StateInline, silent: bool) -> bool:
    """Notes each `==`, which the parser then pairs as it does those of emphasis."""
    if silent or not state.src.startswith("==", state.pos, state.posMax):
        return False
    run = state.scanDelims(state.pos, True)
    state.push("text", "", 0).content = "=" * run.length
    if run.length == 2:
        position = len(state.tokens) - 1
        state.delimiters.append(Delimiter(ord("="), 0, position, -1, run.can_open, run.can_close))
    state.pos += run.length
    return True


def _mark_pairs(state: StateInline) -> None:
    nested = (meta["delimiters"] for meta in state.tokens_meta if meta and "delimiters" in meta)
    for delimiters in (state.delimiters, *nested):
        for opener in delimiters:
            if opener.marker == ord("=") and opener.end >= 0:
                state.tokens[opener.token] = Token("mark_open", "mark", 1)
                state.tokens[delimiters[opener.end].token] = Token("mark_close", "mark", -1)


def _callouts(state: StateCore) -> None:
    """Turns a quote that starts with `[!kind] Title` into a box, which `+` or `-` lets fold."""
    tokens: list[Token] = []
    quotes: list[Token] = []
    for token in state.tokens:
        tokens.append(token)
        if token.type == "blockquote_open":
            quotes.append(token)
        elif token.type == "blockquote_close":
            token.tag = quotes.pop().tag
        is_first = quotes and token.type == "paragraph_close" and tokens[-4] is quotes[-1]
        if is_first and (found := _CALLOUT.match(tokens[-2].content)):
            (box, _, text, _), (kind, fold, title) = tokens[-4:], found.groups()
            box.tag, tag = ("details", "summary") if fold else ("div", "div")
            box.attrs = {"class": "callout", "data-callout": kind.lower()}
            box.attrs |= {"open": ""} if fold == "+" else {}
            text.content = text.content[found.end() :]
            tokens[-3:] = [
                Token("callout_title_open", tag, 1, {"class": "callout-title"}, block=True),
                Token("inline", "", 0, content=title or kind.capitalize(), children=[]),
                Token("callout_title_close", tag, -1, block=True),
                *(tokens[-3:] if text.content else []),
            ]
    state.tokens[:] = tokens


def _block_ids(state: StateCore) -> None:
    """Gives a paragraph the `^id` at its end. One that stands alone names the block before it."""
    latest: dict[int, Token] = {}  # The block that was last opened at each level.
    before = None
    for (opening, text), (_, closing) in pairwise(pairwise(state.tokens)):
        if opening.nesting >= 0 and opening.type != "inline":
            before, latest[opening.level] = latest.get(opening.level), opening
            latest.pop(opening.level + 1, None)
        if opening.type != "paragraph_open" or "^" not in text.content:
            continue
        if found := _BLOCK_ID.search(text.content):
            text.content = text.content[: found.start()].rstrip()
            parent = latest.get(opening.level - 1)
            if before and not text.content:
                named, opening.hidden, closing.hidden = before, True, True
            elif parent and (opening.hidden or (parent.type == "list_item_open" and not before)):
                named = parent
            else:
                named = opening
            named.attrs["id"] = found[0].lower()


class _CjkFriendlyState(StateInline):
    """Lets emphasis start or end at punctuation beside Chinese, Japanese or Korean text.

    CommonMark asks for a space on the other side of such a marker, and those scripts have none.
    """

    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:
        run = super().scanDelims(start, canSplitWord)
        end = start + run.length
        before, after = self.src[start - 1 : start], self.src[end : min(end + 1, self.posMax)]
        if canSplitWord and _CJK.search(before + after):
            return Scanned(bool(after.strip()), bool(before.strip()), run.length)
        return run


class _InlineParser(BoundedInlineParser):
    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        state = _CjkFriendlyState(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens


class _Linkifier(LinkifyIt):  # type: ignore[misc]
    def match_at_start(self, text: str) -> Any:
        address = _BARE_ADDRESS.match(text)
        return address and super().match_at_start(address[0])


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # Links are judged when they are resolved, so a refused one keeps its label.


@cache
def _parser(dialect: Dialect) -> MarkdownIt:
    is_note = dialect == "note"
    parser = _Parser("commonmark", {"html": is_note, "linkify": is_note, "xhtmlOut": False})
    parser.inline = _InlineParser()
    parser.enable(["table", "strikethrough"])
    parser.use(tasklists_plugin).use(footnote_plugin, inline=is_note)
    parser.inline.ruler.before("link", "wiki_link", _wiki_link)
    if is_note:
        # Only the inline rule for bare addresses is on. The core one would link `notes.md`.
        parser.linkify = _Linkifier()
        parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
        parser.inline.ruler.push("tag", _tag)
        parser.inline.ruler.before("emphasis", "mark", _mark_delimiter)
        parser.inline.ruler2.before("emphasis", "mark", _mark_pairs)
        parser.core.ruler.before("inline", "block_ids", _block_ids)
        parser.core.ruler.before("inline", "callouts", _callouts)
        parser.use(raw_html_plugin)
    return parser.use(bound_work)
