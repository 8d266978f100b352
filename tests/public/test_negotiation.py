import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.public.request import preferred_encoding
from gateway.web import wanted_span


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        (b"", None),
        (b"gzip, deflate, br, zstd", b"br"),
        (b"GZIP", b"gzip"),
        (b"br;q=0.5, gzip ; q=0.8", b"gzip"),
        (b"*", b"br"),
        (b"br;q=0, *", b"gzip"),
        (b"gzip;q=0.000", None),
        (b"gzip;q=0.5, identity", None),
        (b"gzip;q=nan", None),
    ],
)
def test_preferred_encoding(header, encoding):
    assert preferred_encoding(header) == encoding


@pytest.mark.parametrize(
    ("header", "span"),
    [
        (b"bytes=0-0", range(1)),
        (b"bytes=5-", range(5, 10)),
        (b"bytes=5-99", range(5, 10)),
        (b"bytes=-3", range(7, 10)),
        (b"bytes=-99", range(10)),
        (b"bytes=10-", range(0)),
        (b"bytes=-0", range(0)),
        *((header, None) for header in (b"bytes=5-4", b"bytes=-", b"bytes=0-1,3-4", b"lines=0-1")),
    ],
)
def test_wanted_span(header, span):
    assert wanted_span(header, 10) == span


@given(st.text("0123456789-, ", max_size=8), st.integers(0, 500))
def test_a_span_never_leaves_the_file(text, size):
    assert all(0 <= byte < size for byte in wanted_span(f"bytes={text}".encode(), size) or ())
