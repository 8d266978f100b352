"""No token can take what another needs, and no number of strangers what the operator needs."""

import asyncio
import threading
from contextlib import AsyncExitStack

import httpx
import pytest

from gateway.app import open_gateway
from gateway.errors import Problem, PublishError
from gateway.publishing import operations
from gateway.publishing.renders import RenderQueue
from tests.support.api import Publisher, operation, refusal
from tests.support.gateways import eventually, settings_for
from tests.support.stores import nothing

pytestmark = pytest.mark.anyio

BUSY = 503, "BUSY"


@pytest.fixture
async def start(gateway):
    """Sends a request's head and no more. Gives 100 if the server then waits for the body."""
    async with AsyncExitStack() as senders:

        async def start(route, token, size=2**22):
            reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
            senders.callback(writer.close)
            head = f"{route} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n"
            writer.write(f"{head}content-length: {size}\r\nexpect: 100-continue\r\n\r\n".encode())
            return int((await reader.readline()).split()[1])

        start.hang_up = senders.aclose
        yield start


class Stalled:
    """Requests that get as far as `wait`, and stay there until the test lets them go."""

    def __init__(self):
        self.waiting, self._requests, self._go = 0, [], asyncio.Event()

    async def wait(self):
        self.waiting += 1
        await self._go.wait()

    async def send(self, request):
        """The reply, or None if the request has stalled."""
        before, task = self.waiting, asyncio.create_task(request)
        self._requests.append(task)

        async def has_ended_or_stalled():
            return task.done() or self.waiting > before

        await eventually(has_ended_or_stalled)
        return task.result() if task.done() else None

    async def fill(self, make_request):
        """How many stall before one is refused."""
        for admitted in range(40):
            if reply := await self.send(make_request()):
                assert refusal(reply) == BUSY
                return admitted
        return None

    async def release(self):
        self._go.set()
        return await asyncio.gather(*self._requests)


@pytest.fixture
async def stalled():
    yield (stalled := Stalled())
    await stalled.release()


@pytest.mark.parametrize("route", ["POST /api/v1/mcp", "PUT /api/v1/sites/docs"])
async def test_unfinished_bodies_leave_room_for_others(gateway, api, stranger, start, route):
    async def admitted(publisher):
        return [await start(route, publisher.token) for _ in range(15)].count(100)

    assert await start(route, "none") == 401
    member = await stranger.member("publish:write")
    assert [await admitted(each) for each in (stranger, member)] == [2, 0]
    others = [await Publisher.new(gateway, trusted=False) for _ in range(3)]
    assert [await admitted(each) for each in others] == [1, 1, 0]
    assert [await admitted(each) for each in (api, await Publisher.new(gateway))] == [8, 4]
    assert (await stranger.delete(0)).is_success
    await start.hang_up()

    async def has_room_again():
        return await start(route, stranger.token) == 100

    await eventually(has_room_again)


async def test_unfinished_uploads_leave_room_for_others(gateway, stranger, start):
    async def admitted(publisher, size):
        href = (await publisher.grants({"a.png": bytes(size)}, "vault"))[1]["a.png"]
        return [await start(f"PUT {href}", "", size) for _ in range(20)].count(100)

    assert [await admitted(stranger, size) for size in (2**17, 2**10)] == [16, 20]
    assert await admitted(await Publisher.new(gateway, trusted=False), 2**17) == 8
    assert await admitted(await Publisher.new(gateway), 2**17) == 20


async def test_requests_at_work_leave_room_for_others(gateway, api, stranger, store, stalled):
    store.before = lambda _, key: stalled.wait() if key.endswith("/slow.json") else nothing()
    others = [await Publisher.new(gateway, trusted=False) for _ in range(6)]
    filled = [
        await stalled.fill(lambda each=each: each.get("slow")) for each in (stranger, *others)
    ]
    assert filled == [16, 8, 4, 2, 1, 1, 0]
    assert (await api.delete(0)).is_success


async def test_decoded_values_count_though_their_text_is_short(api, stranger, store, stalled):
    store.before = lambda _, key: stalled.wait() if key.startswith("draft/") else nothing()
    content, condition = {"x": [0] * 30_000}, {"if-none-match": "*"}
    assert await stalled.fill(lambda: stranger.save_draft(content, condition)) == 4
    assert await stalled.send(api.save_draft(content, condition)) is None


async def test_a_reply_that_is_not_read_keeps_its_request_counted(
    stranger, store, stalled, tmp_path
):
    async def behind_a_full_socket(scope, receive, send):
        async def send_then_wait(message):
            await send(message)
            if message.get("more_body"):  # a server buffers the last piece, whatever its size
                await stalled.wait()

        await gateway.app(scope, receive, send_then_wait)

    await stranger.save_draft(content := {"x": "a" * 200_000})
    async with (
        open_gateway(settings_for(tmp_path / "other"), store) as gateway,
        httpx.AsyncClient(
            transport=httpx.ASGITransport(behind_a_full_socket), base_url="http://gateway"
        ) as http,
    ):
        assert await stalled.fill(Publisher(http, stranger.token).draft) == 16
        assert (await stalled.release())[0].json()["draftContent"] == content


async def test_renders_leave_room_for_others_and_take_turns(
    gateway, api, stranger, stalled, monkeypatch
):
    started, turn = [], RenderQueue.turn

    async def render(_function, arguments):
        started.append(arguments[3].split("/")[2])
        await finish.wait()
        raise PublishError(Problem.RENDER_FAILED, "Stopped")

    def counted_turn(*arguments):
        stalled.waiting += 1
        return turn(*arguments)

    async def put(publisher, times):
        for _ in range(times):
            await stalled.send(publisher.put({"operation": operation(), "files": {"a.md": "a"}}))

    async def the_operators_render_runs():
        return api.key8 in started

    finish, other = asyncio.Event(), await Publisher.new(gateway, trusted=False)
    monkeypatch.setattr("gateway.publishing.vaults.in_child", render)
    monkeypatch.setattr(RenderQueue, "turn", counted_turn)
    try:
        await put(stranger, 18)
        await put(other, 1)
        await put(api, 1)
        await eventually(the_operators_render_runs)
    finally:
        finish.set()
    statuses = [reply.status_code for reply in await stalled.release()]
    assert statuses == [422] * 8 + [503] * 10 + [422, 422]
    assert started[:4] == [stranger.key8, api.key8, other.key8, stranger.key8]


async def test_a_strangers_work_does_not_take_the_operators_threads(api, stranger, monkeypatch):
    entered, finish, digest = threading.Event(), threading.Event(), operations.request_digest

    def slow_for_the_stranger(kind, request):
        if request["operation"]["expectedRevision"] == 7:
            entered.set()
            finish.wait(30)
        return digest(kind, request)

    monkeypatch.setattr(operations, "request_digest", slow_for_the_stranger)
    slow = asyncio.gather(*(stranger.delete(7) for _ in range(4)))
    try:
        await asyncio.to_thread(entered.wait, 20)
        await asyncio.sleep(0.1)
        assert (await asyncio.wait_for(api.delete(0), 20)).is_success
    finally:
        finish.set()
        await slow
