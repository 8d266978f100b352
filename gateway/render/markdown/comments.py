"""Removes `<!-- … -->` and `%% … %%` from a note before anything else reads it.

A comment may start in one paragraph and end in another, which no rule of the Markdown parser
can see. Where it is unclear whether a comment is inside code, it is removed.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

from gateway.render.markdown.syntax import parse_blocks

_CLOSERS = {"<!--": "-->", "%%": "%%"}
_ESCAPE_CODE_OR_OPENER = re.compile(r"\\.|(?<!`)(`{1,8})(?!`).*?(?<!`)\1(?!`)|<!--|%%")


def without_comments(text: str) -> str:
    if not any(opener in text for opener in _CLOSERS):
        return text
    kept, position = [], 0
    for start, end in _comments(text):
        kept.append(text[position:start])
        position = end
    return "".join(kept) + text[position:]


def _comments(text: str) -> Iterator[tuple[int, int]]:
    code_blocks = _code_blocks(text)[::-1]
    last_closer = {opener: text.rfind(closer) for opener, closer in _CLOSERS.items()}
    position = 0
    while found := _ESCAPE_CODE_OR_OPENER.search(text, position):
        opener, (start, position) = found[0], found.span()
        while code_blocks and code_blocks[-1].stop <= start:
            code_blocks.pop()
        if opener not in _CLOSERS or (code_blocks and start in code_blocks[-1]):
            continue
        if position <= last_closer[opener]:
            position = text.index(_CLOSERS[opener], position) + len(_CLOSERS[opener])
        elif start == 0 or text[start - 1] == "\n":
            position = len(text)
        else:
            continue
        yield start, position
        while code_blocks and code_blocks[-1].start < position:
            if code_blocks.pop().stop > position:
                code_blocks.clear()  # a fence opened in the comment misled the parser from here on


def _code_blocks(text: str) -> list[range]:
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    return [
        range(line_starts[token.map[0]], line_starts[token.map[1]])
        for token in parse_blocks(text)
        if token.type in ("fence", "code_block") and token.map
    ]
