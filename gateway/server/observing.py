"""A worker's gateway, with whatever the operator asked to have watching it."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from gateway.app import Gateway, open_gateway
from gateway.server.access_log import access_log
from gateway.server.tallies import Tallies
from gateway.server.watching import Served, Watch
from gateway.server.worker import accepting
from gateway.settings import Settings


@asynccontextmanager
async def serving(
    settings: Settings, listener: socket.socket, *, first: bool
) -> AsyncIterator[Gateway]:
    """The first worker also exports everyone's metrics."""
    watches: list[Watch] = []

    def watch_all(served: Served, peer: tuple[str, int] | None, lines: bytes) -> None:
        for each in watches:
            each(served, peer, lines)

    async with AsyncExitStack() as running:
        enter, tallies = running.enter_async_context, Tallies()
        port = settings.metrics_port
        gateway = await enter(open_gateway(settings, wrap=tallies.timed if port else None))
        if settings.access_log:
            watches.append(await enter(access_log(settings.access_log, settings.trusted_proxy)))
        if port:
            from gateway.server import metrics  # so that only its users load prometheus_client

            folder = settings.data / f"metrics-{port}"
            if first:
                await enter(metrics.exporting(settings.metrics_host, port, folder))
            await enter(metrics.sharing(tallies, folder))
            watches.append(tallies.watch)
        watch = watch_all if len(watches) > 1 else next(iter(watches), None)
        replays = await enter(accepting(gateway, listener, watch=watch))
        tallies.caches = {**gateway.caches, "replays": replays}
        yield gateway
