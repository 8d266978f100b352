"""LaTeX as MathML. What cannot be shown as its author meant is refused."""

import re
from itertools import accumulate

from math_core import LatexError, LatexToMathML

MAX_LENGTH = 8 * 1024
MAX_PARTS = 1000  # Commands, groups and scripts. The converter recurses, and would crash.

_CONVERTER = LatexToMathML(
    fancy_error=False,
    allow_unreliable_rendering=True,  # Wide accents are drawn too narrow, but are there.
    macros={
        "mbox": r"\text{#1}",
        "phase": r"\angle{#1}",
        "newline": r"\\",
        "displaylines": r"\begin{gathered}#1\end{gathered}",
        "substack": r"\begin{subarray}{c}#1\end{subarray}",
        **dict.fromkeys(("small", "normalsize", "large", "Large", "LARGE", "huge", "Huge"), ""),
    },
)
_COMMAND = re.compile(r"\\([a-zA-Z]+|.)")
# Macros that call one another can expand without limit, and a label is in another formula.
_REFUSED = re.compile(r"\\(?:[a-z]*(?:command|environment)|[egx]?def|let|(?:eq)?ref)(?![a-zA-Z])")
_NUMBERED = re.compile(r"(\\(?:begin|end)\{)(align|alignat|gather|multline|equation)\*?\}")


def to_mathml(source: str, is_block: bool) -> str:
    """Converts a formula, or raises a `ValueError` that names the cause."""
    if len(source) > MAX_LENGTH or sum(map(source.count, "\\{^_~")) > MAX_PARTS:
        raise ValueError("It is too long")
    if _REFUSED.search(source):
        raise ValueError("It defines a macro or refers to a label")
    # As in note-taking apps, only `\tag` numbers a line, and `\\` breaks one anywhere.
    source = _NUMBERED.sub(lambda end: f"{end[1]}{end[2].replace('equation', 'gather')}*}}", source)
    if _outer_commands(source) & {"\\", "newline", "tag"}:
        lines = "gather*" if is_block else "gathered"
        source = f"\\begin{{{lines}}}{source}\n\\end{{{lines}}}"
    try:
        return _CONVERTER.convert_with_local_state(source, displaystyle=is_block)
    except LatexError as error:
        raise ValueError(str(error).partition(": ")[2].rstrip(".")[:200]) from None


def _outer_commands(source: str) -> set[str]:
    """Returns the names of the commands that are in no environment."""
    names = _COMMAND.findall(source)
    depths = accumulate((name == "begin") - (name == "end") for name in names)
    return {name for name, depth in zip(names, depths, strict=True) if not depth}
