import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.proxy.app import parse_query
from signer import ABSENT, Code, Condition, Grant, Refusal, Signer

NOW = 1_800_000_000
OLD, NEW = "o" * 32, "n" * 32
DIGEST = "0" * 64
SIGNER = Signer(NEW, clock=lambda: NOW)

keys = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="/."), min_size=1)
reads = st.builds(
    Grant, st.sampled_from(["GET", "HEAD", "DELETE"]), keys.map("q/{}".format), st.just(NOW + 9)
)
writes = st.builds(
    lambda key, cap, condition: Grant(
        "PUT", f"q/{key}", NOW + 9, cap, condition, DIGEST if condition else ""
    ),
    keys,
    st.integers(0, 64 * 2**20),
    st.sampled_from([None, ABSENT, Condition('"a-1"')]),
)


def request_for(grant, signer=SIGNER):
    url = urlsplit(signer.sign(grant))
    query = dict(parse_qsl(url.query, keep_blank_values=True))
    return grant.action, unquote(url.path.removeprefix("/o/")), query


def refusal_of(verify, *request):
    with pytest.raises(Refusal) as refused:
        verify(*request)
    return refused.value.code


@given(reads | writes)
def test_a_signed_grant_verifies_as_itself(grant):
    assert SIGNER.verify(*request_for(grant)) == grant


@given(reads | writes, reads | writes)
def test_a_signature_fits_no_other_grant(grant, other):
    method, key, query = request_for(other)
    query["sig"] = request_for(grant)[2]["sig"]
    if grant != other:
        assert refusal_of(SIGNER.verify, method, key, query) is Code.FORBIDDEN


@given(
    writes | reads,
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3), st.binary(max_size=3)), max_size=3),
)
def test_an_edited_query_is_refused_or_gives_the_same_grant(grant, edits):
    query = SIGNER.sign(grant).partition("?")[2].encode()
    for position, length, inserted in edits:
        query = query[:position] + inserted + query[position + length :]
    with suppress(Refusal):
        assert SIGNER.verify(grant.action, grant.target, parse_query(query)) == grant


def test_the_documented_vector():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    digest = "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    grant = Grant("PUT", "sites/abcd1234/docs.json", NOW, 2, ABSENT, digest)
    url = Signer("0123456789abcdef0123456789abcdef").sign(grant)
    assert url == re.search(r"^PUT (/o/sites\S+)$", page, re.MULTILINE)[1]


def test_the_newest_secret_signs_and_any_verifies():
    rotating, grant = Signer(NEW, OLD, clock=lambda: NOW), Grant("GET", "q/a", NOW + 1)
    old_request = request_for(grant, Signer(OLD))
    assert rotating.sign(grant) == SIGNER.sign(grant)
    assert rotating.verify(*old_request) == grant
    assert refusal_of(SIGNER.verify, *old_request) is Code.FORBIDDEN


@pytest.mark.parametrize("secrets", [["short"], [NEW, "short"]])
def test_a_short_secret_is_refused(secrets):
    with pytest.raises(ValueError, match="32 characters"):
        Signer(*secrets)


@pytest.mark.parametrize(("ahead", "valid"), [(0, False), (1, True), (3600, True), (3601, False)])
def test_expiry_window(ahead, valid):
    request = request_for(Grant("GET", "q/a", NOW + ahead))
    if valid:
        assert SIGNER.verify(*request).expires == NOW + ahead
    else:
        assert refusal_of(SIGNER.verify, *request) is Code.EXPIRED


def test_refusals_come_in_order():
    method, key, query = "POST", "nowhere", {"max": "x", "v": "3", "sig": "é"}
    seen = [refusal_of(SIGNER.verify, method, key, query)]
    query["exp"] = str(NOW + 1)
    seen.append(refusal_of(SIGNER.verify, method, key, query))
    seen.append(refusal_of(SIGNER.verify, method, "sites/a", query))
    seen.append(refusal_of(SIGNER.verify, "PUT", "sites/a", query))
    query["max"] = "1"
    seen.append(refusal_of(SIGNER.verify, "PUT", "sites/a", query))
    del query["v"]
    seen.append(refusal_of(SIGNER.verify, "PUT", "sites/a", query))
    seen.append(refusal_of(SIGNER.verify, *request_for(Grant("PUT", "sites/a", NOW + 1, 1))))
    assert [code.text for code in seen] == [
        "expired",
        "invalid_key",
        "method_not_allowed",
        "invalid_max",
        "invalid_condition",
        "forbidden",
        "conditional_write_required",
    ]


@pytest.mark.parametrize("number", ["\u0661", "1_0", " 1", "+1", "1e3", "9" * 5000])
def test_numbers_are_plain_digits(number):
    method, key, query = request_for(Grant("PUT", "q/a", NOW + 1, 1))
    assert refusal_of(SIGNER.verify, method, key, query | {"max": number}) is Code.INVALID_MAX


def test_a_condition_on_a_read_is_malformed():
    method, key, query = request_for(Grant("GET", "q/a", NOW + 1))
    query |= {"v": "2", "condition": "absent", "sha256": DIGEST}
    assert refusal_of(SIGNER.verify, method, key, query) is Code.INVALID_CONDITION


def test_list_and_copy_grants_cannot_stand_in_for_others():
    prefix = "s/abcd1234/"
    listing = request_for(Grant("LIST", prefix, NOW + 1))[2] | {"sha256": DIGEST, "limit": "1"}
    copying = request_for(Grant("COPY", prefix, NOW + 1, sha256=DIGEST))[2] | {"limit": "1"}
    assert refusal_of(SIGNER.verify_post, "COPY", "POST", listing) is Code.FORBIDDEN
    assert refusal_of(SIGNER.verify_list, "GET", copying) is Code.FORBIDDEN
    assert refusal_of(SIGNER.verify, "LIST", prefix + "a", listing) is Code.METHOD_NOT_ALLOWED


@pytest.mark.parametrize(
    ("area", "always", "absent", "match", "deletion"),
    [
        ("sites", "conditional", None, None, "conditional"),
        ("cap", "conditional", None, None, "conditional"),
        ("ops", "conditional", None, "immutable", "conditional"),
        ("ns", "conditional", None, "immutable", "conditional"),
        ("up", "immutable", None, "immutable", None),
        ("s", None, None, None, "shared"),
        *((area, None, None, None, None) for area in ("m", "tok", "dev", "q")),
    ],
)
def test_policy(area, always, absent, match, deletion):
    def verdict(action, *terms):
        try:
            Grant(action, f"{area}/a", NOW, *terms).check_policy()
        except Refusal as refusal:
            return refusal.code.text.partition("_")[0]

    assert verdict("PUT", 1) == always
    assert verdict("PUT", 1, ABSENT, DIGEST) == absent
    assert verdict("PUT", 1, Condition('"a"'), DIGEST) == match
    assert verdict("DELETE") == deletion
