"""Proxies on loopback between a client and MinIO: one misbehaves on request, and one counts."""

import asyncio
import re
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    target: str
    head: bytes
    body: bytes


async def hang(request, forward):
    await asyncio.Future()


async def lose_reply(request, forward):
    await forward(request)
    return b""


async def cut_body(request, forward):
    """Half of the body, under the length of the whole."""
    head, gap, body = (await forward(request)).partition(b"\r\n\r\n")
    return head + gap + body[: len(body) // 2]


def apply_then(fault):
    """The request takes effect, and then gets the fault's reply."""

    async def late_fault(request, forward):
        await forward(request)
        return await fault(request, forward)

    return late_fault


def answer(status, code="Injected"):
    async def fault(request, forward):
        body = f"<Error><Code>{code}</Code></Error>".encode()
        head = b"HTTP/1.1 %d X\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
        return head % (status, len(body)) + (b"" if request.method == "HEAD" else body)

    return fault


@dataclass
class Rule:
    fault: object  # (request, forward) -> the reply's bytes, or a list of pieces to send and stall
    pattern: str  # searched for in "METHOD target"
    times: float


class FaultProxy:
    def __init__(self, upstream):
        self._upstream = upstream
        self._rule = None
        self.connections = set()
        self.requests = []

    def inject(self, fault, pattern="", times=float("inf")):
        self._rule = Rule(fault, pattern, times)
        self.requests.clear()

    def heal(self):
        self._rule = None

    def count(self, method):
        return sum(request.method == method for request in self.requests)

    async def serve(self, reader, writer):
        self.connections.add(asyncio.current_task())
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            reply = await self._reply(Request(*head.decode().split()[:2], head, body))
            writer.writelines(reply if isinstance(reply, list) else [reply])
            await (asyncio.Future() if isinstance(reply, list) else writer.drain())

    async def _reply(self, request):
        self.requests.append(request)
        rule = self._rule
        if rule and rule.times and re.search(rule.pattern, f"{request.method} {request.target}"):
            rule.times -= 1
            return await rule.fault(request, self._forward)
        return await self._forward(request)

    async def _forward(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._upstream)
        with closing(writer):
            writer.write(request.head[:-2] + b"connection: close\r\n\r\n" + request.body)
            return await reader.read()


class CountingRelay:
    """Passes bytes on unchanged, so connections last as long as both ends keep them."""

    def __init__(self, upstream):
        self._upstream = upstream
        self.connections = set()
        self.opened = self.open = self.peak = 0

    async def serve(self, reader, writer):
        self.connections.add(asyncio.current_task())
        self.opened += 1
        self.open += 1
        self.peak = max(self.peak, self.open)
        with closing(writer), suppress(asyncio.CancelledError):
            replies, requests = await asyncio.open_connection("127.0.0.1", self._upstream)
            await asyncio.gather(_pipe(reader, requests), _pipe(replies, writer))
        self.open -= 1


async def _pipe(reader, writer):
    # uvloop raises RuntimeError for a write to a connection that the peer has closed.
    with closing(writer), suppress(OSError, RuntimeError):
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()


def fault_proxy(upstream):
    return _listening(FaultProxy(upstream))


def counting_relay(upstream):
    return _listening(CountingRelay(upstream))


@asynccontextmanager
async def _listening(proxy):
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0, backlog=1024) as server:
        proxy.port = server.sockets[0].getsockname()[1]
        try:
            yield proxy
        finally:
            for connection in proxy.connections:
                connection.cancel()
            await asyncio.gather(*proxy.connections)
