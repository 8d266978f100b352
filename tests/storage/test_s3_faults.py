"""A whole gateway on MinIO, with a faulty network between them."""

import asyncio
import random
import re

import httpx
import pytest

from gateway.errors import BackendError, DiskFull
from gateway.site.records import new_operation
from gateway.storage.s3 import bucket as s3_bucket
from gateway.storage.s3.store import S3Store
from signer import ABSENT, Code, Condition, OutcomeUnknown, Refusal
from tests.support.faults import answer, apply_then, cut_body, fault_proxy, hang, lose_reply
from tests.support.gateways import eventually
from tests.support.minio import minio_port, use_minio
from tests.support.sites import new_site, publish, publish_flat, published
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio

DEADLINE = 1
FAULTS = {
    "500": answer(500),
    "429": answer(429),
    "409": answer(409),
    "no bucket": answer(404, "NoSuchBucket"),
    "hang": hang,
    "reply lost": lose_reply,
}
faults = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)


@pytest.fixture
async def network():
    async with fault_proxy(minio_port()) as proxy:
        yield proxy


@pytest.fixture
async def real_store(tmp_path, monkeypatch, network):
    monkeypatch.setattr(s3_bucket, "_PAUSES", (0, 0))
    async with S3Store.open(
        use_minio(monkeypatch, network.port), tmp_path, deadline=DEADLINE
    ) as s3:
        yield s3


async def outcomes(*calls):
    return await asyncio.gather(*calls, return_exceptions=True)


@faults
async def test_every_call_fails_in_time_and_works_again(real_store, network, fault):
    store = real_store
    await put(store, "q/a", b"x")
    network.inject(fault)
    calls = [store.read("q/a"), store.stat("q/a"), store.keys("q/", 9), store.delete("q/b")]
    for outcome in await outcomes(*calls, put(store, "q/c", b"x"), store.stat("q/absent")):
        assert isinstance(outcome, BackendError)
    network.heal()
    assert await get(store, "q/a") == b"x"


@faults
async def test_a_failed_write_is_unknown_and_never_412(gateway, network, fault):
    old = await gateway.storage.put("q/old", b"1")
    network.inject(fault, "PUT")
    ends = await outcomes(
        gateway.storage.put("q/new", b"2", condition=ABSENT),
        gateway.storage.put("q/old", b"2", condition=Condition(old.identity)),
    )
    assert [type(end) for end in ends] == [OutcomeUnknown] * 2
    tries = {hang: 1, FAULTS["no bucket"]: 1, lose_reply: 2}.get(fault, 3)
    assert network.count("PUT") == 2 * tries
    assert (await gateway.storage.get("q/old")).body == (b"2" if fault is lose_reply else b"1")


@pytest.mark.parametrize("status", [409, 429])
async def test_a_write_that_was_turned_away_is_sent_again(real_store, network, status):
    network.inject(answer(status), "PUT", times=2)
    assert await put(real_store, "q/a", b"1", ABSENT)
    network.inject(answer(status), "PUT", times=2)
    assert await put(real_store, "q/a", b"2", ABSENT) is None


@pytest.mark.parametrize("status", [500, 503])
async def test_every_call_outlasts_two_server_errors(real_store, network, status):
    async def disturbed(call, method="PUT"):
        network.inject(answer(status, "SlowDown"), f"^{method}", times=2)
        return await call

    created = await disturbed(put(real_store, "q/a", b"1", ABSENT))
    assert await disturbed(put(real_store, "q/a", b"2", Condition(created)))
    assert await disturbed(put(real_store, "q/a", bytes(300_000)))
    assert await disturbed(get(real_store, "q/a"), "GET") == bytes(300_000)
    await disturbed(real_store.delete("q/a"), "DELETE")
    assert await disturbed(real_store.keys("q/", 9), "GET") == []


async def test_a_full_bucket_is_a_refusal_unless_an_earlier_try_may_have_applied(
    real_store, network
):
    async def fail_then_fill(request, forward):
        return await answer(500 if network.count("PUT") == 1 else 507)(request, forward)

    for fault, is_refusal in ((answer(507), True), (fail_then_fill, False)):
        network.inject(fault, "^PUT")
        (failure,) = await outcomes(put(real_store, "q/a", b"1"))
        assert isinstance(failure, BackendError)
        assert isinstance(failure, DiskFull) == is_refusal


async def test_one_slow_down_does_not_fail_a_publication(gateway, network):
    network.inject(answer(503, "SlowDown"), "PUT .*index.html", times=1)
    path = await published(gateway.storage, {"index.html": b"home"})
    assert (await gateway.http.get(path)).content == b"home"


@pytest.mark.parametrize("fault", [apply_then(answer(500)), apply_then(answer(503)), lose_reply])
async def test_a_retry_that_meets_its_own_write_is_unknown(real_store, network, fault):
    old = await put(real_store, "q/old", b"1")
    for key, condition in (("q/new", ABSENT), ("q/old", Condition(old))):
        network.inject(fault, "^PUT", times=1)
        with pytest.raises(BackendError):
            await put(real_store, key, b"2", condition)
        assert await get(real_store, key) == b"2"


async def test_only_a_conditional_write_is_repeated_when_its_connection_closes(real_store, network):
    async def close(request, forward):
        return b""

    network.inject(close, "^PUT", times=1)
    assert await put(real_store, "q/a", b"1", ABSENT)
    network.inject(close, "^PUT", times=1)
    with pytest.raises(BackendError):
        await put(real_store, "q/a", b"2")


async def test_the_wait_for_a_turn_to_send_has_a_deadline(real_store, network, monkeypatch):
    async def is_sending():
        return network.count("PUT") == 12

    network.inject(hang, "^PUT")
    hung = [asyncio.create_task(put(real_store, f"q/{n}", bytes(2**20))) for n in range(12)]
    await eventually(is_sending)
    network.heal()
    monkeypatch.setattr(s3_bucket, "_SLOWEST_BYTES_A_SECOND", float("inf"))
    assert await put(real_store, "sites/head", b"a record does not wait")
    with pytest.raises(BackendError, match="no answer"):
        await asyncio.wait_for(put(real_store, "q/late", bytes(61 * 2**20)), 20)
    for write in hung:
        write.cancel()
    await outcomes(*hung)
    assert await put(real_store, "q/next", bytes(2**20))


async def test_a_key_that_goes_just_before_a_match_fails_the_condition(real_store, network):
    identity = await put(real_store, "q/a", b"1")
    network.inject(answer(404, "NoSuchKey"), "PUT")
    assert await put(real_store, "q/a", b"2", Condition(identity)) is None


@faults
async def test_a_failed_read_is_502_and_never_404(gateway, network, fault):
    warm, cold = [await published(gateway.storage, {"index.html": b"home"}) for _ in range(2)]
    assert (await gateway.http.get(warm + "other")).status_code == 404  # so its head is cached
    network.inject(fault)
    *pages, signed = await outcomes(
        gateway.http.get(warm), gateway.http.get(cold), gateway.storage.get("q/absent")
    )
    assert [page.status_code for page in pages] == [502, 502]
    assert not isinstance(signed, Refusal) or signed.code is Code.STORE_FAILED
    assert isinstance(signed, Exception)
    network.heal()
    for path in (warm, cold):
        assert (await gateway.http.get(path)).content == b"home"


async def stall(request, forward):
    return [await cut_body(request, forward)]


@pytest.mark.parametrize("fault", [cut_body, stall])
@pytest.mark.parametrize("size", [1000, 700_000, 3_000_000], ids=["small", "cached", "streamed"])
@pytest.mark.parametrize("write", [publish, publish_flat])
async def test_a_cut_body_is_never_cached_or_passed_off_as_whole(
    gateway, network, fault, size, write
):
    site, body = new_site(gateway.storage), random.Random(size).randbytes(size)
    await write(site, {"a.bin": body})
    path = site.address.path + "a.bin"
    network.inject(fault, f"GET .*(a.bin|/0-{size}-)")
    (reply,) = await outcomes(gateway.http.get(path))
    assert isinstance(reply, httpx.RemoteProtocolError) or reply.status_code == 502
    network.heal()
    assert (await gateway.http.get(path)).content == body


async def test_a_body_that_is_cut_once_is_resumed(real_store, network):
    body = random.Random(1).randbytes(700_000)
    await put(real_store, "q/a", body)
    network.inject(cut_body, times=1)
    assert await get(real_store, "q/a") == body


async def test_a_slow_reader_does_not_use_up_the_deadline(real_store):
    await put(real_store, "q/a", bytes(700_000))
    stored = await real_store.read("q/a")
    await asyncio.sleep(DEADLINE + 0.1)
    assert await stored.body() == bytes(700_000)


async def test_a_publication_whose_commit_reply_is_lost_commits_once(gateway, network):
    site = new_site(gateway.storage)
    network.inject(lose_reply, "PUT .*/sites/")
    receipt = await publish(site, {"index.html": b"home"}, new_operation(0))
    assert (receipt.head.revision, receipt.idempotent) == (1, True)
    assert (await gateway.http.get(site.address.path)).content == b"home"


async def test_a_weak_identity_is_refused(real_store, network):
    async def weaken(request, forward):
        return re.sub(rb"(?i)\netag: ", b"\netag: W/", await forward(request))

    await put(real_store, "q/a", b"x")
    network.inject(weaken)
    with pytest.raises(BackendError, match="no strong ETag"):
        await real_store.read("q/a")


@pytest.mark.parametrize("ignored", [b"if-none-match", b"if-match"])
async def test_a_store_that_ignores_a_condition_is_refused(tmp_path, monkeypatch, network, ignored):
    async def accept(request, forward):
        if b"\n%s:" % ignored not in request.head:
            return await forward(request)
        return b'HTTP/1.1 200 OK\r\nconnection: close\r\netag: "a"\r\ncontent-length: 0\r\n\r\n'

    network.inject(accept)
    with pytest.raises(BackendError, match="ignores conditional writes"):
        async with S3Store.open(use_minio(monkeypatch, network.port), tmp_path):
            pass


async def test_probes_pass_together_at_one_write_a_second(tmp_path, monkeypatch, network):
    written = {}

    async def like_r2(request, forward):
        now = asyncio.get_running_loop().time()
        if now < written.get(request.target, -1) + 1:
            return await answer(429)(request, forward)
        reply = await forward(request)
        if reply.startswith(b"HTTP/1.1 200"):
            written[request.target] = now
        return reply

    async def start():
        async with S3Store.open(url, tmp_path) as store:
            return store

    url = use_minio(monkeypatch, network.port)
    network.inject(like_r2, "PUT|DELETE")
    store, *_ = await asyncio.gather(*(start() for _ in range(4)))
    assert (len(written), await store.keys("q/", 9)) == (4, [])


async def test_writes_that_share_a_slow_link_all_finish(real_store, network):
    link, size = asyncio.Lock(), 32 * 1024

    async def one_at_a_time(request, forward):
        async with link:
            await asyncio.sleep(size / 400_000)
        return await forward(request)

    network.inject(one_at_a_time, "^PUT")
    assert all(await asyncio.gather(*(put(real_store, f"q/{n}", bytes(size)) for n in range(16))))


@pytest.mark.parametrize("nth", range(3))
async def test_one_server_error_does_not_fail_the_probe(tmp_path, monkeypatch, network, nth):
    async def fail_once(request, forward):
        if network.count("PUT") == nth + 1:
            return await answer(503)(request, forward)
        return await forward(request)

    network.inject(fail_once, "^PUT")
    async with S3Store.open(use_minio(monkeypatch, network.port), tmp_path):
        assert len({request.target for request in network.requests}) == (2 if nth else 1)


@pytest.mark.parametrize("limit", [1, 1000])
async def test_a_listing_that_is_out_of_order_is_an_error(real_store, network, limit):
    async def swap_two_keys(request, forward):
        other = {b"q/b": b"q/c", b"q/c": b"q/b"}
        return re.sub(rb"q/[bc]", lambda key: other[key[0]], await forward(request))

    for name in "abc":
        await put(real_store, f"q/{name}", b"x")
    network.inject(swap_two_keys, "list-type")
    with pytest.raises(BackendError, match="out of order"):
        await real_store.entries("q/", limit)


@pytest.mark.parametrize("key", ["sites/a/b.json", "ledger/a/b.json"])
async def test_replacing_a_head_or_a_ledger_is_one_request(real_store, network, tmp_path, key):
    async def replace(store, identity):
        network.requests.clear()
        identity = await put(store, key, identity.encode(), Condition(identity))
        assert [request.method for request in network.requests] == ["PUT"]
        return identity

    assert await put(real_store, key, b"1", Condition('"of a key that never was"')) is None
    identity = await replace(real_store, await put(real_store, key, b"1", ABSENT))
    async with S3Store.open(real_store._bucket.url, tmp_path) as other:
        await replace(other, (await other.read(key)).info.identity)
    assert await put(real_store, key, b"stale", Condition(identity)) is None


async def test_a_match_does_not_bring_back_a_pack_that_another_gateway_deleted(
    real_store, tmp_path
):
    identity = await put(real_store, "pack/a/b/c", b"1")
    async with S3Store.open(real_store._bucket.url, tmp_path) as other:
        await other.delete("pack/a/b/c")
    assert await put(real_store, "pack/a/b/c", b"2", Condition(identity)) is None
