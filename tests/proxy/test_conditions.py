"""Ranges on signed reads, and conditional headers on signed writes."""

import hashlib

import pytest

from gateway.storage import open_store
from signer import ABSENT, Condition, Grant
from tests.support.gateways import running_gateway
from tests.support.minio import use_minio
from tests.support.stores import fail, nothing, put

pytestmark = pytest.mark.anyio

DIGITS = b"0123456789"
PAST_THE_END = (416, "bytes */10", b'{"error":"range_not_satisfiable"}')
RANGES = {
    "bytes=2-4": (206, "bytes 2-4/10", b"234"),
    "bytes=8-99": (206, "bytes 8-9/10", b"89"),
    "BYTES=7-": (206, "bytes 7-9/10", b"789"),
    "bytes=-2": (206, "bytes 8-9/10", b"89"),
    "bytes=-99": (206, "bytes 0-9/10", DIGITS),
    f"bytes=-{10**25}": (206, "bytes 0-9/10", DIGITS),
    f"bytes=9-{10**25}": (206, "bytes 9-9/10", b"9"),
    **dict.fromkeys(("bytes=10-", "bytes=10-11", "bytes=-0", f"bytes={10**25}-"), PAST_THE_END),
    **dict.fromkeys(("bytes=4-2", "bytes=0-1,3-4", "lines=1-2", "bytes=-"), (200, None, DIGITS)),
}


def send(gateway, method, key, headers, body=None, condition=None):
    terms = () if body is None else (len(body), condition)
    sha256 = hashlib.sha256(body).hexdigest() if condition else ""
    url = gateway.signer.sign(Grant(method, key, gateway.signer.expiry(), *terms, sha256=sha256))
    return gateway.http.request(method, url, headers=headers, content=body)


async def ranged(gateway, wanted, key="q/a", **headers):
    reply = await send(gateway, "GET", key, {"range": wanted, **headers})
    return reply.status_code, reply.headers.get("content-range"), reply.content


@pytest.mark.parametrize("on_minio", [False, True])
async def test_every_form_of_range(tmp_path, clock, monkeypatch, on_minio):
    url = use_minio(monkeypatch) if on_minio else None
    async with (
        open_store(url, tmp_path / "store") as store,
        running_gateway(tmp_path / "data", store, clock) as gateway,
    ):
        await gateway.storage.put("q/a", DIGITS)
        await gateway.storage.put("q/empty", b"")
        assert {wanted: await ranged(gateway, wanted) for wanted in RANGES} == RANGES
        for wanted in ("bytes=0-1", "bytes=-1"):
            assert (await ranged(gateway, wanted, "q/absent"))[0] == 404
            assert (await ranged(gateway, wanted, "q/empty"))[:2] == (416, "bytes */0")


async def test_a_range_from_the_start_is_one_store_call(gateway, store):
    await gateway.storage.put("q/a", DIGITS)
    store.calls.clear()
    assert await gateway.storage.get_range("q/a", 2, 5) == b"234"
    assert store.calls == [("read", "q/a")]


async def test_a_failed_read_of_a_range_is_not_taken_for_the_end(gateway, store):
    await gateway.storage.put("q/a", DIGITS)
    store.before = lambda method, _: fail() if method == "read" else nothing()
    assert (await ranged(gateway, "bytes=2-4"))[0] == 502


async def test_a_range_is_never_of_other_bytes_than_were_meant(gateway, store, real_store):
    identity = (await gateway.storage.put("q/a", DIGITS)).identity
    assert (await ranged(gateway, "bytes=2-4", **{"if-range": identity}))[2] == b"234"
    assert await ranged(gateway, "bytes=2-4", **{"if-range": '"old"'}) == (200, None, DIGITS)
    longer = DIGITS + b"abc"
    store.after = lambda method, key: (
        put(real_store, key, longer) if method == "stat" else nothing()
    )
    assert await ranged(gateway, "bytes=-2") == (200, None, longer)


@pytest.mark.parametrize(
    ("name", "value", "if_absent", "if_present"),
    [
        ("if-none-match", "*", 200, 412),
        ("if-none-match", "W/{}", 200, 412),
        ("if-none-match", '"other"', 200, 200),
        ("if-match", "*", 412, 200),
        ("if-match", '"other", {}', 412, 200),
        ("if-match", '"stale"', 412, 412),
        ("if-match", "W/{}", 412, 412),
        ("if-match", "", 412, 412),
    ],
)
async def test_a_header_narrows_a_write(gateway, name, value, if_absent, if_present):
    for area, body in (("q", b"new"), ("s", b"old")):
        identity = (await gateway.storage.put(f"{area}/present", b"old")).identity
        headers = {name: value.format(identity)}
        for key, status, old in (("absent", if_absent, None), ("present", if_present, b"old")):
            assert (
                await send(gateway, "PUT", f"{area}/{key}", headers, body)
            ).status_code == status
            stored = await gateway.storage.get(f"{area}/{key}")
            assert (stored and stored.body) == (body if status == 200 else old)


async def test_a_header_holds_until_the_write(gateway, store, real_store):
    identity = (await gateway.storage.put("q/a", b"old")).identity
    store.after = lambda method, key: (
        put(real_store, key, b"won") if method == "stat" else nothing()
    )
    assert (await send(gateway, "PUT", "q/a", {"if-match": identity}, b"new")).status_code == 412
    assert (await gateway.storage.get("q/a")).body == b"won"


async def test_a_header_never_stands_in_for_a_signed_condition(gateway):
    async def status(headers, condition=None):
        return (await send(gateway, "PUT", "sites/a", headers, b"new", condition)).status_code

    assert await status({"if-none-match": "*"}) == 428
    identity = (await gateway.storage.put("sites/a", b"old", condition=ABSENT)).identity
    assert await status({"if-match": identity}) == 428
    assert await status({"if-match": identity}, ABSENT) == 412
    assert await status({"if-match": identity}, Condition('"stale"')) == 412
    assert await status({"if-none-match": "*"}, Condition(identity)) == 412
    assert await status({"if-match": identity}, Condition(identity)) == 200


async def test_a_stale_header_stops_a_delete(gateway):
    identity = (await gateway.storage.put("q/a", b"old")).identity
    for etag, status in (('"stale"', 412), (identity, 200)):
        assert (await send(gateway, "DELETE", "q/a", {"if-match": etag})).status_code == status
        assert (await gateway.storage.get("q/a") is None) == (status == 200)
