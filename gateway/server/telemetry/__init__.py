"""A process's gateway, with whatever the operator asked to have watching it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from gateway.app import Gateway, open_gateway
from gateway.data_folder import DataFolder
from gateway.server.telemetry.access_log import access_log
from gateway.server.telemetry.events import Observer, RequestEvent
from gateway.server.telemetry.metrics import WorkerMetrics
from gateway.settings import Settings
from gateway.web import Sender


@asynccontextmanager
async def observed_gateway(
    settings: Settings, tallies: WorkerMetrics
) -> AsyncIterator[tuple[Gateway, Observer | None]]:
    """Opens the gateway, and gives it with what to tell of each request."""
    watches: list[Observer] = []

    def watch_all(served: RequestEvent, sender: Sender) -> None:
        for each in watches:
            each(served, sender)

    async with AsyncExitStack() as running:
        enter, port = running.enter_async_context, settings.metrics_port
        gateway = await enter(open_gateway(settings, wrap=tallies.timed if port else None))
        if settings.access_log:
            watches.append(await enter(access_log(settings.access_log, settings.trusted_proxy)))
        if port:
            from gateway.server.telemetry import (
                prometheus,  # so that only its users load prometheus_client
            )

            await enter(prometheus.sharing(tallies, settings.data / f"metrics-{port}"))
            watches.append(tallies.watch)
        yield gateway, watch_all if len(watches) > 1 else next(iter(watches), None)


@asynccontextmanager
async def exporting_metrics(settings: Settings) -> AsyncIterator[None]:
    async with AsyncExitStack() as running:
        if port := settings.metrics_port:
            from gateway.server.telemetry import prometheus

            DataFolder(settings.data).create()
            folder = settings.data / f"metrics-{port}"
            await running.enter_async_context(
                prometheus.exporting(settings.metrics_host, port, folder)
            )
        yield
