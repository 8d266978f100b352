import json
import re

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.site.contract import CONTRACT
from gateway.site.keys import Address
from gateway.site.records import OtherSite, Pointer, canonical_json, decode_head
from gateway.versions.records import fault_in

ADDRESS = Address("abcd1234", "docs")
DIGEST = "d" * 64
MOMENT = "2026-09-23T00:00:00.000Z"
PLACE = {"slug": "docs", "key8": "abcd1234", "revision": 1}
RECORD = PLACE | {
    "v": 1,
    "digest": DIGEST,
    "sourceDigest": f"sha256:{DIGEST}",
    "notes": 0,
    "files": 1,
    "bytes": 1,
    "createdAt": MOMENT,
    "updatedAt": MOMENT,
}
OPERATION = {
    "contract": CONTRACT,
    "id": "00000000-0000-4000-8000-000000000000",
    "expectedRevision": 0,
    "kind": "publish",
    "requestDigest": DIGEST,
    "revision": 1,
    "status": "committed",
}
HEAD = PLACE | {"v": 2, "ownerDigest": "abcd1234" * 8, "site": RECORD, "operation": OPERATION}
TOMBSTONE = HEAD | {"site": None, "operation": OPERATION | {"kind": "delete"}}


def parse(value):
    return decode_head(json.dumps(value).encode(), ADDRESS)


@pytest.mark.parametrize(
    "value", [RECORD, RECORD | {"title": "é", "skippedAssets": 0}, HEAD, TOMBSTONE]
)
def test_a_record_is_written_back_as_it_was_read(value):
    assert json.loads(parse(value).encode()) == value


@pytest.mark.parametrize(
    "change",
    [
        {"v": True},
        {"revision": 0},
        {"files": True},
        {"files": 100_001},
        {"bytes": 4 * 2**30 + 1},
        {"title": None},
        {"title": "x" * 201},
        {"digest": DIGEST + "\n"},
        {"createdAt": "2026-02-30T00:00:00.000Z"},
        {"createdAt": "2026-09-23T00:00:00Z"},
        {"key8": "abcd1235"},
        {"skipped_assets": 1},
        {"extra": 1},
    ],
)
def test_a_site_record_is_closed_alone_and_inside_a_head(change):
    for value in (RECORD | change, HEAD | {"site": RECORD | change}):
        with pytest.raises((ValidationError, OtherSite)):
            parse(value)


@pytest.mark.parametrize(
    "change",
    [{"expectedRevision": 1}, {"revision": 2}, {"kind": "delete"}, {"id": "X"}, {"extra": 1}],
)
def test_a_head_must_agree_with_its_operation(change):
    with pytest.raises((ValidationError, OtherSite)):
        parse(HEAD | {"operation": OPERATION | change})


@pytest.mark.parametrize(
    ("change", "member"),
    [
        ({"ownerDigest": "f" * 64}, "ownerDigest"),
        ({"site": None}, "operation.kind"),
        ({"site": RECORD | {"slug": "other"}}, "site.slug"),
        ({"site": RECORD | {"key8": "abcd1235"}}, "site.key8"),
        ({"site": RECORD | {"revision": 2}}, "site.revision"),
        ({"site": RECORD | {"notes": 0.5}}, "site.notes"),
        ({"site": RECORD | {"title": 1}}, "site.title"),
        ({"operation": OPERATION | {"revision": 2}}, "operation.revision"),
        ({"operation": OPERATION | {"expectedRevision": 1}}, "operation.expectedRevision"),
    ],
)
def test_the_member_at_fault_is_named(change, member):
    with pytest.raises(ValidationError) as caught:
        parse(HEAD | change)
    assert member in fault_in(caught.value)


def test_a_whole_number_may_be_spelled_with_a_fraction_or_an_exponent():
    spelled = json.dumps(HEAD).replace(": 1,", ": 1.0,").replace(": 2,", ": 0.2e1,")
    assert decode_head(spelled.encode(), ADDRESS).encode() == parse(HEAD).encode()


@given(st.text(["a", '"', "\n", "😀", "\ud83d", "\ude00"], max_size=200))
def test_any_title_that_javascript_can_write_is_readable_and_is_written_back_exactly(title):
    stored = json.loads(json.dumps(HEAD | {"site": RECORD | {"title": title}}))
    head = parse(stored)
    assert head.site.title == re.sub("[\ud800-\udfff]", "\ufffd", stored["site"]["title"])
    assert json.loads(head.encode()) == stored


def test_a_tombstone_must_say_so():
    with pytest.raises((ValidationError, OtherSite)):
        parse({name: value for name, value in TOMBSTONE.items() if name != "site"})


@pytest.mark.parametrize("body", [b"", b"[" * 16_000, json.dumps(RECORD).encode("utf-16")])
def test_what_is_not_utf8_json_is_unreadable(body):
    with pytest.raises(ValueError, match=r"Expecting|too deeply|decode"):
        decode_head(body, ADDRESS)


scalars = st.none() | st.booleans() | st.floats() | st.integers(max_value=-1) | st.text(" é")


@given(st.sampled_from(sorted(HEAD)), st.recursive(scalars, st.lists, max_leaves=3))
def test_a_mistyped_member_is_a_refusal_and_never_a_crash(name, value):
    with pytest.raises((ValidationError, OtherSite)):
        parse(HEAD | {name: value})


texts = st.text()
numbers = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@given(values)
def test_the_canonical_form_is_that_of_the_rfc(value):
    assert canonical_json(value) == rfc8785.dumps(value)


def test_the_canonical_form_escapes_half_an_emoji_and_sorts_it_by_its_unit():
    value = {"\uffff": 1, "😀": ["é\ude00"], "\ud83d": None}
    assert canonical_json(value).decode() == '{"\\ud83d":null,"😀":["é\\ude00"],"\uffff":1}'


def test_pointers():
    assert Pointer.decode(json.dumps({"digest": DIGEST, "other": 1}).encode()).digest == DIGEST
    for body in (b"{}", b'{"digest":"x"}'):
        with pytest.raises(ValidationError):
            Pointer.decode(body)
