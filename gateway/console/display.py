"""The templates, and how they write numbers, times and changed lines."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from difflib import SequenceMatcher
from itertools import count, groupby

from gateway.client import output
from gateway.render.templates import templates_of
from gateway.site.password import MAX_PASSWORD, MIN_PASSWORD

_UNITS = {"year": 365 * 86_400, "day": 86_400, "hour": 3600, "minute": 60}
_WORD = re.compile(r"\w+\W*|\W+")
_MAX_MARKED_WORDS = 10_000  # The time to compare two lines grows faster than their length.

Parts = list[tuple[str, bool]]  # a line's texts, each with whether it is marked


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(timestamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    for unit, length in _UNITS.items():
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def day(text: str) -> str:
    when = date.fromisoformat(text)
    return f"{when.day} {when:%b}"


def axis_top(peak: int) -> int:
    """Returns a round number at or above the peak, whose half is whole."""
    tops = (step * 10**power for power in count() for step in (4, 6, 8, 10, 12, 16, 20, 30))
    return int(next(top for top in tops if top >= peak))


def runs(numbers: Iterable[int]) -> Iterator[str]:
    """Yields rising numbers, with each unbroken run of them as `first to last`."""
    for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0]):
        first, *rest = (number for _, number in run)
        yield f"{first} to {rest[-1]}" if rest else str(first)


def diff_lines(patch: str) -> Iterator[tuple[str, Parts]]:
    """Yields each line of a unified diff with its sign, and marks the words that it replaces."""
    lines = patch.split("\n")[2:-1]
    for _, group in groupby(lines, lambda line: line[0] in "-+\\"):
        block = list(group)
        old, new = ([line[1:] for line in block if line[0] == sign] for sign in "-+")
        if not old or len(old) != len(new):
            yield from ((line[0], [(line[1:], False)]) for line in block)
            continue
        before, after = zip(*map(_marked, old, new), strict=True)
        marked = {"-": iter(before), "+": iter(after)}
        for line in block:
            yield line[0], next(marked[line[0]]) if line[0] in marked else [(line[1:], False)]


def _marked(old: str, new: str) -> tuple[Parts, Parts]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > _MAX_MARKED_WORDS:
        return [(old, False)], [(new, False)]
    steps = SequenceMatcher(None, before, after).get_opcodes()
    return (
        [("".join(before[start:stop]), how != "equal") for how, start, stop, _, _ in steps],
        [("".join(after[start:stop]), how != "equal") for how, _, _, start, stop in steps],
    )


TEMPLATES = templates_of("gateway.console")
# Others' text could otherwise hide characters, or turn the line around. Markup is no `str`.
TEMPLATES.finalize = lambda value: output.printable_lines(value) if type(value) is str else value
_FILTERS = (
    *(counted, age, day, axis_top, runs, diff_lines),
    *(output.author, output.moment, output.policy_text, output.size, output.what_changed),
)
TEMPLATES.filters |= {each.__name__: each for each in _FILTERS} | {"number": "{:,}".format}
TEMPLATES.globals |= {"SHORT_DIGITS": output.SHORT_DIGITS, "PASSWORD": (MIN_PASSWORD, MAX_PASSWORD)}
