import asyncio
import logging
import pickle
from contextlib import asynccontextmanager

import httpx
import pytest

from signer import (
    ABSENT,
    BadIdentity,
    Code,
    Condition,
    OutcomeUnknown,
    Refusal,
    Signer,
    StorageClient,
    Unavailable,
)
from tests.support.gateways import SECRET
from tests.support.stores import fail, put

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def client_answered_with(reply):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with StorageClient(url, Signer(SECRET)) as client:
            yield client


def http(status, body=b"", *headers):
    lines = [b"HTTP/1.1 %d X" % status, b"connection: close", b"content-length: %d" % len(body)]
    return b"\r\n".join([*lines, *headers, b"", body])


async def test_round_trip(gateway):
    written = await gateway.storage.put("q/é ?", b"x", content_type="a/b", metadata={"k": "café"})
    stored = await gateway.storage.get("q/é ?")
    assert (stored.body, stored.content_type, stored.metadata) == (b"x", "a/b", {"k": "café"})
    assert stored.identity == written.identity
    await gateway.storage.delete("q/é ?")
    assert await gateway.storage.get("q/é ?") is None


async def test_written_refused_and_unknown_are_told_apart(gateway, store):
    first = await gateway.storage.put("sites/a", b"1", condition=ABSENT)
    with pytest.raises(Refusal) as refused:
        await gateway.storage.put("sites/a", b"2", condition=ABSENT)
    assert refused.value.code is Code.PRECONDITION_FAILED
    store.after = fail
    with pytest.raises(OutcomeUnknown):
        await gateway.storage.put("sites/a", b"3", condition=Condition(first.identity))
    assert len(store.changes()) == 3  # never retried


@pytest.mark.parametrize(
    "headers",
    [
        [b'etag: "abc"'],
        [b'x-object-etag: W/"abc"'],
        [b"x-object-etag: abc"],
        [b'x-object-etag: ""'],
        [b'x-object-etag: "a"', b'x-object-etag: "b"'],
    ],
)
async def test_a_read_without_a_strong_identity_fails_closed(headers):
    async with client_answered_with(http(200, b"{}", *headers)) as client:
        with pytest.raises(BadIdentity):
            await client.get("sites/a")


async def test_a_weakened_etag_does_not_matter():
    reply = http(200, b"{}", b'etag: W/"abc"', b'x-object-etag: "abc"')
    async with client_answered_with(reply) as client:
        assert (await client.get("sites/a")).identity == '"abc"'


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        http(404, b"<h1>nginx</h1>"),
        http(412),
        http(500, b'{"error":"not_found"}'),
        http(502, b'{"error":"put_failed"}'),
        http(308, b"", b"location: /elsewhere"),
        http(200, b"whole", b'x-object-etag: "a"')[:-2],
    ],
)
async def test_anything_but_the_gateways_word_proves_nothing(reply):
    async with client_answered_with(reply) as client:
        with pytest.raises(Unavailable):
            await client.get("sites/a")
        with pytest.raises(OutcomeUnknown) as unknown:
            await client.put("sites/a", b"", condition=ABSENT)
    assert "sig=" not in str(unknown.value)


async def test_a_read_can_be_bounded(gateway):
    await gateway.storage.put("q/a", b"12345")
    assert (await gateway.storage.get("q/a", max_bytes=5)).body == b"12345"
    with pytest.raises(Refusal, match="too_large"):
        await gateway.storage.get("q/a", max_bytes=4)


async def test_listing_follows_every_page(gateway, real_store):
    keys = [f"q/{number:04}" for number in range(1030)]
    await asyncio.gather(*(put(real_store, key, b"") for key in keys))
    assert [key async for key in gateway.storage.keys("q/")] == keys


@pytest.mark.parametrize(
    "page",
    [b'{"keys":["q/a"],"truncated":true}', b'{"keys":["q/b","q/a"],"truncated":false}'],
    ids=["cannot resume", "out of order"],
)
async def test_listing_stops_at_a_server_whose_pages_could_skip_keys(page):
    async with client_answered_with(http(200, page)) as client:
        with pytest.raises(Unavailable, match="next page"):
            _ = [key async for key in client.keys("q/")]


async def test_signatures_are_never_logged(gateway, store, caplog):
    caplog.set_level(logging.DEBUG)
    await gateway.storage.put("q/a", b"x")
    store.before = fail
    with pytest.raises(Unavailable):
        await gateway.storage.get("q/a")
    assert "injected" in caplog.text
    assert "sig=" not in caplog.text


async def test_a_connection_that_is_reset_as_it_opens_is_an_unknown_outcome():
    def reset(request):
        raise AttributeError("'NoneType' object has no attribute 'getpeername'")

    client = StorageClient("http://gateway", Signer(SECRET), transport=httpx.MockTransport(reset))
    with pytest.raises(OutcomeUnknown):
        await client.put("q/a", b"")


def test_a_refusal_can_be_sent_to_another_process():
    refusal = pickle.loads(pickle.dumps(Refusal(Code.BUSY, "try again")))
    assert (refusal.code, str(refusal)) == (Code.BUSY, "refused with 503 busy: try again")


@pytest.mark.parametrize("condition", [None, ABSENT])
def test_a_body_of_text_is_rejected_before_it_is_sent(sitegate, condition):
    with pytest.raises(TypeError, match="bytes"):
        sitegate.storage.put("q/a", "café", condition=condition)
    assert sitegate.requests == []
