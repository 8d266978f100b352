"""A formula is right, or is shown as its source with a warning."""

import re

import pytest

from gateway.render.markdown.formulas import MAX_PARTS
from tests.render.markdown.vaults import prose, render


def rows(text):
    site = render({"a.md": text})
    assert site.issues == []
    return [re.sub("<.*?>", "", row) for row in re.findall("<mtr>(.*?)</mtr>", prose(site, "a"))]


@pytest.mark.parametrize(
    "text",
    [
        r"$$\begin{aligned} x &= 2 \\ y &= 3 \end{aligned}$$",
        r"$$\begin{align} x &= 2 \\ y &= 3 \end{align}$$",
        r"$$\begin{equation} x = 2 \\ y = 3 \end{equation}$$",
        r"$\begin{gathered} x = 2 \\ y = 3 \end{gathered}$",
        r"$$\displaylines{x = 2 \\ y = 3}$$",
        r"$$x = 2 \\ y = 3$$",
        r"$x = 2 \newline y = 3$",
        "```math\nx = 2 \\\\ y = 3\n```",
    ],
)
def test_lines_stay_apart(text):
    assert rows(text) == ["x=2", "y=3"]


def test_only_a_tag_numbers_a_line():
    assert rows(r"$$x = 2 \tag{7}$$") == ["x=2(7)"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (r"\ce{H2O}", r"\ce"),
        (r"a & b", "&"),
        (r"\boxed{a \\ b}", "\\\\"),
        (r"\eqref{far}", "label"),
        (r"\gdef\a#1{\a{#1#1}}\a x", "macro"),
        pytest.param("{" * 8000, "too long", id="deep"),
    ],
)
def test_any_other_formula_is_its_source_and_is_reported(source, cause):
    site = render({"a.md": f"${source}$", "b.md": f"$${source}$$ ![[a]]"})
    assert prose(site, "a") == f'<p><code class="formula">{source.replace("&", "&amp;")}</code></p>'
    (issue,) = site.issues
    assert (issue.id, cause in issue.detail) == ("bad_formula", True), issue
    assert issue.detail.endswith(": 2 in a.md and 1 more.")


@pytest.mark.parametrize(
    "opener", ["{", "a^{", r"\sqrt ", r"\hat ", r"\left(", r"\begin{matrix}", r"\displaylines{"]
)
def test_the_deepest_formula_does_not_overflow_the_converters_stack(opener):
    depth = MAX_PARTS // sum(map(opener.count, "{^\\"))
    assert "too long" not in str(render({"a.md": f"${opener * min(depth, 580)}x$"}).issues)
    assert render({"a.md": f"${opener * depth}x$"}).notes == 1
