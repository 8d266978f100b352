import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.site.json_shape import Shape, count_values

TEXT = st.text('a"\\[]{},: \né')
JSON = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
)


def shape_of(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    inner = [shape_of(part) for part in parts]
    return Shape(
        depth=max((each.depth + 1 for each in inner), default=0),
        values=sum(each.values + 1 for each in inner),
        members=max([len(parts), *(each.members for each in inner)]),
    )


@given(JSON)
def test_each_limit_is_exact(value):
    shape = shape_of(value)
    assert shape.excess(value) is None
    for name, limit in shape._asdict().items():
        assert not limit or shape._replace(**{name: limit - 1}).excess(value)


@given(JSON, st.sampled_from([None, 1]), st.booleans())
def test_text_has_as_many_values_as_it_decodes_to(value, indent, escaped):
    text = json.dumps(value, indent=indent, ensure_ascii=escaped).replace("[]", "[ ]").encode()
    values = shape_of(value).values
    assert (count_values(text, 10**6), count_values(text, 2)) == (values, min(values, 2))


@pytest.mark.parametrize("piece", [b'"', b"\\", b'"\\', b"[]", b" ", b'\\"'])
def test_broken_text_is_scanned_once(piece):
    """A second pass from each position would not end."""
    assert count_values(b"[" + piece * 500_000 + b"a", 10) == 1
