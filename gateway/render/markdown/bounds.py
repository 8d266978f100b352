"""Keeps the parser's work and output in proportion to a note's length.

Each allowance is a multiple of the length, so many small notes cost no more than one large one.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.dollarmath.index import math_block_dollar
from mdit_py_plugins.footnote.index import footnote_ref

MAX_NESTING = 40
MAX_BLOCK_TOKENS = 200_000
FOOTNOTE = re.compile(r"\[\^[^\s\]]{1,100}\]")

_MAX_UNCLOSED_FORMULAS = 50
_MATH_BLOCK = math_block_dollar(allow_labels=False)


class BadNote(Exception):
    """A note that cannot be rendered. The message completes "The note …"."""


def bound_work(parser: MarkdownIt) -> None:
    """Adds the limits to a parser whose inline half is a `BoundedInlineParser`."""
    # Past its own limit the parser silently drops text, so ours has to be reached first.
    parser.options["maxNesting"] = MAX_NESTING + 3
    parser.block.ruler.before("table", "bound_blocks", _bound_blocks)
    if "math_block" in parser.block.ruler.get_all_rules():
        parser.block.ruler.at("math_block", _bounded_math_block)
    parser.inline.ruler.at("footnote_ref", _short_footnote_ref)
    parser.core.ruler.after("block", "bound_tokens", _bound_tokens)
    parser.core.ruler.push("bound_addresses", _bound_addresses)


def _allowance(text: str) -> int:
    return 4 * len(text) + 4000


class BoundedInlineParser(ParserInline):
    """Counts the steps with which each `[` looks for its `]`, past all the other unclosed ones."""

    def skipToken(self, state: StateInline) -> None:
        state.env["lookahead"] -= 1
        if state.env["lookahead"] < 0 or state.level >= MAX_NESTING:
            raise BadNote("has too many unclosed [ in a paragraph: write them as \\[ or as code")
        super().skipToken(state)


def _short_footnote_ref(state: StateInline, silent: bool) -> bool:
    return bool(FOOTNOTE.match(state.src, state.pos)) and footnote_ref(state, silent)


def _bounded_math_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Tries only so many unclosed `$$`, since each is followed to the next blank line."""
    unclosed = state.env.get("unclosed_formulas", 0)
    opens = state.src.startswith("$$", state.bMarks[start] + state.tShift[start])
    if not opens or unclosed > _MAX_UNCLOSED_FORMULAS:
        return False
    found = _MATH_BLOCK(state, start, end, silent)
    state.env["unclosed_formulas"] = unclosed + (not found)
    return found


def _bound_blocks(state: StateBlock, _start: int, _end: int, _silent: bool) -> bool:
    if state.level >= MAX_NESTING:
        raise BadNote("has lists or quotes nested too deeply")
    _count_tokens(state)
    return False


def _bound_tokens(state: StateCore) -> None:
    _count_tokens(state)
    state.env["lookahead"] = _allowance(state.src)


def _count_tokens(state: StateBlock | StateCore) -> None:
    """Refuses too many tokens. A short text can make them, as a table's short rows are padded."""
    if len(state.tokens) > min(MAX_BLOCK_TOKENS, _allowance(state.src)):
        raise BadNote("has too many paragraphs, list items and table cells")


def _bound_addresses(state: StateCore) -> None:
    """Refuses a long address that thousands of short references use.

    HTML's own parser also repeats a link for each paragraph or list item that is opened inside it.
    """
    size = 0
    for block in state.tokens:
        open_links: list[int] = []
        for token in block.children or ():
            length = sum(len(str(value)) for value in token.attrs.values()) if token.attrs else 0
            size += length
            if token.type == "link_open":
                open_links.append(length)
            elif token.type == "link_close":
                open_links.pop()
            elif token.type == "html_inline":
                size += sum(open_links)
    if size > 4 * _allowance(state.src):
        raise BadNote("repeats long link addresses too often")
