import asyncio
import hashlib
import json
import random
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.proxy.app import parse_query
from signer import ABSENT, Code, Condition, Copy, Grant, Refusal
from tests.support.gateways import eventually, exchange
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio

PREFIX = "s/abcd1234/"


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def signed(gateway, action, key, *terms, **query):
    return gateway.signer.sign(Grant(action, key, gateway.signer.expiry(), *terms), **query)


def refusal(reply):
    return reply.status_code, reply.json()["error"]


async def test_a_large_body_streams_in_and_out(gateway):
    body = random.Random(0).randbytes(3_000_001)
    await gateway.storage.put("q/a", body, condition=ABSENT)
    reply = await gateway.http.get(signed(gateway, "GET", "q/a"), headers={"accept-encoding": "br"})
    assert (reply.content, reply.headers["content-length"]) == (body, "3000001")
    assert reply.headers["etag"] == reply.headers["x-object-etag"]
    assert reply.headers["cache-control"] == "no-store, no-transform"
    assert reply.headers["content-security-policy"] == "sandbox"


@pytest.mark.parametrize(("key", "cap", "status"), [("sites/a", 999, b"428"), ("q/a", 10, b"413")])
async def test_a_refusal_does_not_wait_for_the_body(gateway, key, cap, status):
    target = signed(gateway, "PUT", key, cap)
    head = f"PUT {target} HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\nexpect: 100-continue\r\n"
    reply = await exchange(gateway.port, f"{head}connection: close\r\n\r\n".encode())
    assert reply.startswith(b"HTTP/1.1 " + status)


async def test_a_streamed_body_is_held_to_the_cap(gateway, store):
    async def chunks():
        for _ in range(5):
            yield bytes(100_000)

    reply = await gateway.http.put(signed(gateway, "PUT", "q/a", 499_999), content=chunks())
    assert (refusal(reply), store.changes()) == ((413, "too_large"), [])


async def test_a_body_that_ends_early_stores_nothing(gateway, store, tmp_path):
    async def spooling():
        return any((tmp_path / "store/spool").iterdir())

    async def cleaned_up():
        return not await spooling()

    _, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    head = f"PUT {signed(gateway, 'PUT', 'q/a', 10**6)} HTTP/1.1\r\nhost: x\r\n"
    head += "content-length: 999999\r\n\r\n"
    writer.write(head.encode() + bytes(600_000))
    await eventually(spooling)
    writer.close()
    await eventually(cleaned_up)
    assert store.changes() == []


async def test_other_bytes_than_were_signed_store_nothing(gateway, store):
    url = signed(gateway, "PUT", "sites/a", 3, ABSENT, sha256(b"one"))
    reply = await gateway.http.put(url, content=b"two")
    assert (refusal(reply), store.changes()) == ((400, "digest_mismatch"), [])


@pytest.mark.parametrize("path", ["/o/q%2F%ff", "/o/q%2Fa%0Ab", "/o/"])
async def test_a_malformed_key_is_refused_as_one(gateway, path):
    reply = await gateway.http.get(f"{path}?exp={gateway.signer.expiry()}")
    assert refusal(reply) == (400, "invalid_key")


async def test_attributes_past_their_limits_are_left_out(gateway):
    metadata = {"a": "x" * 257} | {f"b{number}": "x" * 256 for number in range(9)}
    await gateway.storage.put("q/a", b"", content_type="a/" + "b" * 127, metadata=metadata)
    stored = await gateway.storage.get("q/a")
    assert stored.content_type == "application/octet-stream"
    assert list(stored.metadata) == [f"b{number}" for number in range(8)]


async def test_no_kind_of_write_changes_an_artifact(gateway):
    key = PREFIX + "a"
    identity = (await gateway.storage.put(key, b"one")).identity

    async def outcome(body, condition):
        try:
            return (await gateway.storage.put(key, body, condition=condition)).identity
        except Refusal as refused:
            return refused.code

    for condition in (None, Condition(identity)):
        assert await outcome(b"one", condition) == identity
        assert await outcome(b"two", condition) is Code.ARTIFACT_IMMUTABLE
    for condition in (ABSENT, Condition('"stale"')):
        assert await outcome(b"one", condition) is Code.PRECONDITION_FAILED
    assert (await gateway.storage.get(key)).body == b"one"


@pytest.mark.parametrize(
    ("method", "action", "terms", "code"),
    [
        ("GET", "GET", (), "store_failed"),
        ("DELETE", "DELETE", (), "store_failed"),
        ("GET", "LIST", (), "store_failed"),
        ("PUT", "PUT", (0,), "put_failed"),
    ],
)
async def test_a_failing_store_is_a_502(gateway, store, method, action, terms, code):
    store.before = fail
    reply = await gateway.http.request(method, signed(gateway, action, "q/a", *terms, limit=1))
    assert refusal(reply) == (502, code)


async def test_only_uploads_are_open_to_browsers_and_so_are_their_refusals(gateway):
    assert (await gateway.http.options("/o/up/a")).status_code == 204
    assert (await gateway.http.put("/o/up/a")).headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in (await gateway.http.options("/o/q/a")).headers


async def test_copy_reports_what_it_could_not_supply(gateway):
    await gateway.storage.put(PREFIX + "old", b"x")
    copies = [Copy(PREFIX + "old", f"{PREFIX}{number}", sha256(b"x")) for number in range(600)]
    copies.append(Copy(PREFIX + "old", PREFIX + "changed", sha256(b"y")))
    assert await gateway.storage.copy(PREFIX, copies) == [PREFIX + "changed"]
    assert (await gateway.storage.get(PREFIX + "599")).body == b"x"
    with pytest.raises(Refusal, match="artifact_immutable"):
        await gateway.storage.copy(PREFIX, [Copy(PREFIX + "a", PREFIX + "old", sha256(b"y"))])


@pytest.mark.parametrize(
    "rows",
    [
        [["s/other123/a", PREFIX + "b", "0" * 64]],
        [[PREFIX + "a", "sites/abcd1234/a.json", "0" * 64]],
        [[PREFIX + "a", PREFIX + "../b", "0" * 64]],
        [[PREFIX + "a", PREFIX + "b", ""]],
        [[PREFIX + "a", PREFIX + "b", "0" * 64]] * 501,
        [],
        {"a": 1},
    ],
)
async def test_a_copy_stays_inside_one_namespaces_artifacts(gateway, rows):
    body = json.dumps(rows).encode()
    url = signed(gateway, "COPY", PREFIX, None, None, sha256(body))
    assert refusal(await gateway.http.post(url, content=body)) == (400, "invalid_copy")


async def test_a_copy_signature_covers_the_whole_list(gateway):
    url = signed(gateway, "COPY", PREFIX, None, None, sha256(b"another list"))
    reply = await gateway.http.post(url, json=[[PREFIX + "a", PREFIX + "b", "0" * 64]])
    assert refusal(reply) == (400, "digest_mismatch")


async def test_odd_but_legal_headers_do_no_harm(gateway):
    head = f"PUT {signed(gateway, 'PUT', 'q/a', 2)} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n"
    head += f"x-meta-latin: \xe9\r\ncontent-length: {'0' * 5000}2\r\n\r\nok"
    assert (await exchange(gateway.port, head.encode("latin-1"))).startswith(b"HTTP/1.1 200")
    stored = await gateway.storage.get("q/a")
    assert (stored.body, stored.metadata) == (b"ok", {})


@given(st.lists(st.sampled_from([*b"a=&+%2F", 0xC3, 0xA9]), max_size=12).map(bytes))
def test_a_query_is_parsed_as_the_standard_library_does(raw):
    text = raw.decode(errors="surrogateescape")
    expected = dict(reversed(parse_qsl(text, keep_blank_values=True, errors="surrogateescape")))
    assert parse_query(raw) | {"": None} == expected | {"": None}


async def test_a_failed_write_of_an_artifact_that_exists_is_compared(gateway, store):
    identity = (await gateway.storage.put(PREFIX + "a", b"one")).identity
    store.before = lambda method, _: fail() if method == "write" else nothing()

    async def put(name, body):
        return await gateway.http.put(signed(gateway, "PUT", PREFIX + name, 3), content=body)

    assert (await put("a", b"one")).headers["x-object-etag"] == identity
    assert refusal(await put("a", b"two")) == (409, "artifact_immutable")
    assert refusal(await put("absent", b"one")) == (502, "put_failed")


async def test_a_browser_can_read_its_uploads_etag(gateway):
    reply = await gateway.http.put(signed(gateway, "PUT", "up/a", 1, ABSENT), content=b"x")
    assert reply.headers["etag"] == (await gateway.storage.get("up/a")).identity
    assert "etag" in reply.headers["access-control-expose-headers"].split(", ")


@pytest.mark.parametrize(
    "order",
    [
        b"{",
        b'{"grace": -1}',
        b'{"dry_run": true}',
        b'{"purge": {"slug": "docs", "revisions": [1]}}',
    ],
)
async def test_a_bad_order_to_collect_is_refused(gateway, store, order):
    with pytest.raises(Refusal) as refused:
        await gateway.storage.collect("abcd1234", order)
    assert (refused.value.code, store.changes()) == (Code.INVALID_COLLECT, [])


async def test_a_signature_to_collect_holds_for_one_order_in_one_namespace(gateway):
    sha256, expires = hashlib.sha256(b"{}").hexdigest(), gateway.signer.expiry()
    url = gateway.signer.sign(Grant("COLLECT", "pack/abcd1234/", expires, sha256=sha256))
    requests = [(url, b"{}"), (url, b'{"grace": 0}'), (url.replace("abcd1", "dcba1"), b"{}")]
    replies = [await gateway.http.post(url, content=body) for url, body in requests]
    assert [reply.status_code for reply in replies] == [200, 400, 403]
