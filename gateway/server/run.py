"""The supervisor: it binds the socket and keeps the workers running. It answers no request."""

import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack

import uvloop

from gateway.app import Gateway, open_api
from gateway.data_folder import DataFolder
from gateway.server.children import workers
from gateway.server.observing import exporting_metrics, observed_gateway
from gateway.server.tallies import Tallies
from gateway.server.tasks import until_first
from gateway.server.worker import accepting, configure_logging, stop_signal
from gateway.settings import Settings

WhenServing = Callable[[Gateway, str], Coroutine[object, object, None]]

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(OSError):
    pass


def run(settings: Settings, when_serving: WhenServing) -> None:
    """`when_serving` gets a gateway on the workers' store, and their local URL.

    If it raises, the server stops.
    """
    configure_logging()
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_supervise(settings, listener, when_serving))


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


async def _supervise(
    settings: Settings, listener: socket.socket, when_serving: WhenServing
) -> None:
    stop, url = stop_signal(), _local_url(listener)
    async with AsyncExitStack() as running, AsyncExitStack() as starting:
        await running.enter_async_context(exporting_metrics(settings))
        # It is opened first, so that a bad setting is reported once, and not by every worker.
        gateway, _ = await starting.enter_async_context(observed_gateway(settings, Tallies()))
        DataFolder(settings.data).replace("url", url)
        await running.enter_async_context(workers(settings, listener, stop))
        if not stop.is_set():
            await until_first(when_serving(gateway, url), stop.wait())
        await starting.aclose()
        await stop.wait()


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
