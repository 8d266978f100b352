"""Keeps the parser's work and output in proportion to a note's length.

Each allowance is a multiple of the length, so many small notes cost no more than one large one.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.footnote.index import footnote_ref

MAX_NESTING = 40
MAX_BLOCK_TOKENS = 200_000

_FOOTNOTE = re.compile(r"\[\^[^\s\]]{1,100}\]")


class TooComplex(Exception):
    """Its message completes "The note …"."""


def bound_work(parser: MarkdownIt) -> None:
    parser.options["maxNesting"] = MAX_NESTING + 3  # past it, text is dropped without a word
    parser.block.ruler.before("table", "bound_blocks", _bound_blocks)
    parser.inline = _CountingParser(parser.inline)
    parser.inline.ruler.at("footnote_ref", _short_footnote_ref)
    parser.core.ruler.after("block", "bound_tokens", _bound_tokens)
    parser.core.ruler.push("bound_addresses", _bound_addresses)


def _allowance(text: str) -> int:
    return 4 * len(text) + 4000


class _CountingParser(ParserInline):
    """Each `[` looks ahead for its `]`, over all the other unclosed ones."""

    def __init__(self, configured: ParserInline) -> None:
        vars(self).update(vars(configured))

    def skipToken(self, state: StateInline) -> None:
        state.env["lookahead"] -= 1
        if state.env["lookahead"] < 0 or state.level >= MAX_NESTING:
            raise TooComplex("has too many unclosed [ in a paragraph: write them as \\[ or as code")
        super().skipToken(state)


def _short_footnote_ref(state: StateInline, silent: bool) -> bool:
    return bool(_FOOTNOTE.match(state.src, state.pos)) and footnote_ref(state, silent)


def _bound_blocks(state: StateBlock, _start: int, _end: int, _silent: bool) -> bool:
    if state.level >= MAX_NESTING:
        raise TooComplex("has lists or quotes nested too deeply")
    _count_tokens(state)
    return False


def _bound_tokens(state: StateCore) -> None:
    _count_tokens(state)
    state.env["lookahead"] = _allowance(state.src)


def _count_tokens(state: StateBlock | StateCore) -> None:
    """A table's short rows are padded with cells."""
    if len(state.tokens) > min(MAX_BLOCK_TOKENS, _allowance(state.src)):
        raise TooComplex("has too many paragraphs, list items and table cells")


def _bound_addresses(state: StateCore) -> None:
    """One long definition can be used by thousands of short references."""
    inlines = (child for token in state.tokens for child in token.children or ())
    size = sum(len(str(value)) for token in inlines for value in token.attrs.values())
    if size > 4 * _allowance(state.src):
        raise TooComplex("repeats long link addresses too often")
