import pytest
from hypothesis import given
from hypothesis import strategies as st

from signer.keys import POLICY, is_key


@pytest.mark.parametrize(
    "key", ["q/a", "s/x/[...slug].js", "q/a..b", "q/...", "q/.well-known/a", "q/" + "a" * 510]
)
def test_ordinary_keys_are_valid(key):
    assert is_key(key)


@pytest.mark.parametrize(
    "key",
    ["", "q", "x/a", "/q/a", "q//a", "q/./a", "q/a/..", "q/a\n", "q/\x7f", "q/\x85", "q/\udcff"],
)
def test_ambiguous_keys_are_not_even_prefixes(key):
    assert POLICY.prefix_fault(key)


def test_a_final_slash_makes_a_prefix_and_not_a_key():
    assert (POLICY.prefix_fault("q/"), POLICY.prefix_fault("q/a/")) == (None, None)
    assert not is_key("q/a/")


@pytest.mark.parametrize(("letter", "most"), [("a", 510), ("😀", 255), ("漢", 340)])
def test_length_is_bounded_in_utf16_units_and_in_bytes(letter, most):
    assert is_key("q/" + letter * most)
    assert not is_key("q/" + letter * (most + 1))


@given(st.text("a./", max_size=8))
def test_a_key_has_no_empty_or_dot_segment(rest):
    assert is_key(f"q/{rest}") == (not {"", ".", ".."} & set(rest.split("/")))
