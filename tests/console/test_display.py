import difflib

from hypothesis import given
from hypothesis import strategies as st

from gateway.console.display import axis_top, diff_lines

LINES = st.lists(st.text("ab -+\\@<", max_size=8).map("{}\n".format), max_size=8)


@given(LINES, LINES)
def test_marking_words_keeps_every_line_of_a_diff(old, new):
    lines = list(difflib.unified_diff(old, new, "a", "b"))
    shown = diff_lines("".join(lines))
    assert [sign + "".join(text for text, _ in parts) + "\n" for sign, parts in shown] == lines[2:]


@given(st.integers(0, 10**15))
def test_an_axis_holds_the_peak_without_dwarfing_it(peak):
    top = axis_top(peak)
    assert peak <= top <= max(4, 1.5 * peak)
    assert top % 2 == 0
