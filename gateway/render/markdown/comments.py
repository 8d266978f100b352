"""Removes `<!-- … -->` and `%% … %%` from a note before anything else reads it.

A comment may start in one paragraph and end in another, which no rule of the Markdown parser
can see. Where it is unclear whether a comment is inside code, it is removed.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate

from gateway.render.markdown.bounds import BadNote
from gateway.render.markdown.syntax import Dialect, inlines, parse, parse_blocks

_CLOSERS = {"<!--": "-->", "%%": "%%"}
_ESCAPE_CODE_OR_OPENER = re.compile(r"\\.|(?<!`)(`{1,8})(?!`).*?(?<!`)\1(?!`)|`+|<!--|%%")
_MARKERS = re.compile(r"[-*+>.)0-9 \t]*")  # These start list items and quotes.


def without_comments(text: str, dialect: Dialect = "basic") -> str:
    kept, position = [], 0
    for start, end in _comments(text, dialect) if "%%" in text or "<!--" in text else ():
        kept.append(text[position:start])
        position = end
    return "".join(kept) + text[position:]


def line_starts(text: str) -> list[int]:
    """Returns the offset of each line, and then that of the end."""
    return [0, *accumulate(len(line) + 1 for line in text.split("\n"))]


def _comments(text: str, dialect: Dialect) -> Iterator[tuple[int, int]]:
    code_blocks = _code_blocks(text, dialect)[::-1]
    last_closer = {opener: text.rfind(closer) for opener, closer in _CLOSERS.items()}
    code_spans = cache(partial(_code_spans, text, dialect))  # Few notes need this second parse.
    position = unsure_until = 0
    has_pair = False
    while found := _ESCAPE_CODE_OR_OPENER.search(text, position):
        opener, (start, position) = found[0], found.span()
        while code_blocks and code_blocks[-1].stop <= start:
            code_blocks.pop()
        if code_blocks and start in code_blocks[-1]:
            continue
        if found[1] and (start < unsure_until or _only_looks_like_code(opener, code_spans)):
            position = found.end(1)
        elif opener[0] == "`" and not found[1] and start >= unsure_until:
            # It may close on a later line, and then what looks like code is between two spans.
            unsure_until = text.find("\n\n", start) % (len(text) + 1)
        if opener not in _CLOSERS:
            continue
        if position <= last_closer[opener]:
            position = text.index(_CLOSERS[opener], position) + len(_CLOSERS[opener])
            has_pair |= opener == "%%"
        elif _hides_the_rest(text, start, has_pair):
            position = len(text)
        else:
            continue
        yield start, position
        while code_blocks and code_blocks[-1].start < position:
            if code_blocks.pop().stop > position:
                code_blocks.clear()  # A fence inside the comment misled the parser from here on.


def _hides_the_rest(text: str, start: int, has_pair: bool) -> bool:
    """Returns whether an opener that is never closed comments out the rest of the note.

    After pairs of `%%`, any of them may be the stray one, so the note is refused.
    """
    before = text[max(0, start - 40) : start].rpartition("\n")[2]
    starts_line = bool(_MARKERS.fullmatch(before)) and not before[-1:].strip(" \t>")
    if text[start] == "%" and (has_pair or (before[-1:].isspace() and not starts_line)):
        raise BadNote(
            f"has an odd number of %%, the last after {before!r}: "
            "close the comment, or write a plain one as \\%\\%"
        )
    return starts_line


def _only_looks_like_code(span: str, code_spans: Callable[[], set[str]]) -> bool:
    """Returns whether a comment is between backticks that make no code, as in two table cells."""
    return any(opener in span for opener in _CLOSERS) and _bare(span) not in code_spans()


def _code_spans(text: str, dialect: Dialect) -> set[str]:
    tokens = inlines(parse(text, dialect))
    return {_bare(token.content) for token in tokens if token.type == "code_inline"}


def _bare(code: str) -> str:
    return code.replace("\\|", "|").strip("` \t")


def _code_blocks(text: str, dialect: Dialect) -> list[range]:
    if not any(sign in text for sign in ("```", "~~~", "    ", "\t")):  # Parsing is slow.
        return []
    starts = line_starts(text)
    return [
        range(starts[token.map[0]], starts[token.map[1]])
        for token in parse_blocks(text, dialect)
        if token.type in ("fence", "code_block") and token.map
    ]
