"""How the slots for large bodies are shared out."""

import asyncio
from contextlib import ExitStack

import pytest

from gateway.proxy.uploads import MAX_LARGE_UPLOADS
from signer import ABSENT, Grant, Refusal
from tests.support.api import Publisher
from tests.support.gateways import eventually

pytestmark = pytest.mark.anyio

LARGE = bytes(10**5)


@pytest.fixture
async def stall(gateway):
    """Starts large uploads that never finish, and returns how many are admitted."""

    async def stall(key, count=MAX_LARGE_UPLOADS):
        admitted = 0
        for number in range(count):
            terms = (10**6, ABSENT, "0" * 64)
            url = gateway.signer.sign(
                Grant("PUT", key.format(number), gateway.signer.expiry(), *terms)
            )
            reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
            stall.stalled.callback(writer.close)
            head = f"PUT {url} HTTP/1.1\r\nhost: x\r\ncontent-length: 999999\r\n"
            writer.write(f"{head}expect: 100-continue\r\n\r\n".encode())
            admitted += b"100" in await reader.readline()
        return admitted

    with ExitStack() as stall.stalled:
        yield stall


async def is_admitted(gateway, key):
    try:
        return await gateway.storage.put(key, LARGE, condition=ABSENT) is not None
    except Refusal as refusal:
        if refusal.code.text != "busy":
            raise
        return False


async def test_one_namespace_leaves_room_for_another(gateway, stall):
    assert await stall("up/aaaaaaaa/{}") == MAX_LARGE_UPLOADS // 2
    assert await is_admitted(gateway, "up/bbbbbbbb/1")


async def test_strangers_cannot_use_up_the_operators_room(gateway, stall):
    operator, stranger = await Publisher.new(gateway), await Publisher.new(gateway, trusted=False)
    admitted = [await stall(f"up/{number:08}/{{}}", 33 >> number or 1) for number in range(8)]
    assert sum(admitted) == MAX_LARGE_UPLOADS
    for area in ("up", "vault"):
        assert not await is_admitted(gateway, f"{area}/{stranger.key8}/1")
        assert not await is_admitted(gateway, f"{area}/{operator.key8[:1]}/1")
        assert await is_admitted(gateway, f"{area}/{operator.key8}/1")
    assert await is_admitted(gateway, f"s/{stranger.key8}/1/a")


async def test_one_presigned_url_holds_one_slot(gateway, stall):
    assert await stall("up/aaaaaaaa/1", 5) == 1
    assert await is_admitted(gateway, "up/aaaaaaaa/2")
    stall.stalled.close()
    await eventually(lambda: is_admitted(gateway, "up/aaaaaaaa/1"))


async def test_large_uploads_are_bounded_and_small_writes_pass_them(gateway, stall):
    assert sum([await stall(f"q/{number}") for number in range(8)]) == MAX_LARGE_UPLOADS
    url = gateway.signer.sign(Grant("PUT", "q/b", gateway.signer.expiry(), 10**6))
    reply = await gateway.http.put(url, content=LARGE)
    assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (
        503,
        {"error": "busy"},
        "1",
    )
    await gateway.storage.put("sites/a", b"{}", condition=ABSENT)
    stall.stalled.close()
    await eventually(lambda: is_admitted(gateway, "q/b"))
