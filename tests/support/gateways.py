"""A gateway on a real socket, in the test's own event loop."""

import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from gateway.app import open_gateway
from gateway.server.limits import Limits
from gateway.server.worker import accepting
from gateway.settings import Settings
from signer import Signer, StorageClient

SECRET = "a secret that only these tests use, ever"


class Clock:
    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now


@dataclass
class RunningGateway:
    url: str
    port: int
    http: httpx.AsyncClient
    storage: StorageClient
    signer: Signer


def settings_for(data, **options):
    return Settings(data=data, OBJECT_PROXY_SECRET=SECRET, **options)


@asynccontextmanager
async def running_gateway(data, store, clock, limits=None, traffic=None, **options):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        port = listener.getsockname()[1]
        url, signer = f"http://127.0.0.1:{port}", Signer(SECRET)
        plain = httpx.AsyncHTTPTransport(verify=False)  # loading certificates is slow
        async with (
            open_gateway(settings_for(data, **options), store, clock) as gateway,
            accepting(gateway, listener, limits or Limits(), clock, traffic=traffic),
            httpx.AsyncClient(
                base_url=url, headers={"accept-encoding": "identity"}, transport=plain
            ) as http,
        ):
            storage = StorageClient(url, signer, transport=plain)
            yield RunningGateway(url, port, http, storage, signer)


async def exchange(port, request):
    """Send bytes exactly as given, and return all that comes back before the connection closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(request)
        return await asyncio.wait_for(reader.read(), 20)
    finally:
        writer.close()


async def eventually(check):
    async with asyncio.timeout(20):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
