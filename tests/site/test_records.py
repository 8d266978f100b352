import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.site.contract import CONTRACT
from gateway.site.keys import Address
from gateway.site.records import OtherSite, Pointer, decode_head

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


def test_pointers():
    assert Pointer.decode(json.dumps({"digest": DIGEST, "other": 1}).encode()).digest == DIGEST
    for body in (b"{}", b'{"digest":"x"}'):
        with pytest.raises(ValidationError):
            Pointer.decode(body)
