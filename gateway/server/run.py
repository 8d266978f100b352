"""The first worker: it binds the socket, starts the others, and serves until told to stop."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import uvloop

from gateway.app import Gateway, open_api
from gateway.data_folder import DataFolder
from gateway.server.children import children
from gateway.server.observing import serving
from gateway.server.tasks import until_first
from gateway.server.worker import accepting, configure_logging, stop_signal
from gateway.settings import Settings

WhenServing = Callable[[Gateway, str], Awaitable[None]]

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(OSError):
    pass


def run(settings: Settings, when_serving: WhenServing) -> None:
    """`when_serving` gets the gateway and its local URL. If it raises, the server stops."""
    configure_logging()
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_run(settings, listener, when_serving))


def run_api(settings: Settings, gateway_url: str, when_serving: Callable[[str], None]) -> None:
    """Serve the API alone, in one process."""

    async def serve(listener: socket.socket) -> None:
        stop = stop_signal()
        async with open_api(settings, gateway_url) as api, accepting(api, listener):
            when_serving(_local_url(listener))
            await stop.wait()

    configure_logging()
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(serve(listener))


async def _run(settings: Settings, listener: socket.socket, when_serving: WhenServing) -> None:
    stop, url = stop_signal(), _local_url(listener)

    async def work(gateway: Gateway) -> None:
        await when_serving(gateway, url)
        await asyncio.Future()

    async with AsyncExitStack() as family, serving(settings, listener, first=True) as gateway:
        DataFolder(settings.data).replace("url", url)
        await family.enter_async_context(children(settings, listener, stop))  # all drain at once
        await until_first(work(gateway), stop.wait())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise CannotListen(f"cannot listen on {host} port {port}: {reason}") from error


def _local_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = _LOOPBACK.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
