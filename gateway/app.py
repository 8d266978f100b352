"""The one place where the parts are wired together."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from gateway.api.call import Service
from gateway.api.rest import Api
from gateway.data_folder import DataFolder
from gateway.errors import BackendError, SitegateError
from gateway.maintenance.hooks import StoreCollector
from gateway.maintenance.layout import settle_layout
from gateway.proxy.app import Proxy, no_such_route
from gateway.public.app import Public
from gateway.public.bodies import Bodies
from gateway.public.cache import CacheStats
from gateway.public.dead_ends import or_a_page
from gateway.public.domains import Domains
from gateway.public.heads import Heads
from gateway.public.origins import Origins
from gateway.public.passwords import Passwords
from gateway.public.previews import Previews
from gateway.public.versions import Versions
from gateway.publishing.renders import RenderQueue
from gateway.publishing.signed import SignedRecords
from gateway.settings import Settings
from gateway.site.keys import READINESS, TRUST
from gateway.stamps import Stamps
from gateway.storage import open_store
from gateway.storage.disk import room_on
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords
from gateway.web import RawRoute, client_address
from signer import Code, Refusal, Signer, StorageClient, StorageError

_READY_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    app: Router  # Starlette's middleware would only slow it down, since no route relies on it.
    api: Api  # for a client in this process, even if `app` leaves it out
    storage: StorageClient  # if `app` has a proxy, this reaches it without a socket
    replay_budget: int  # the bytes of the cache budget that are left for a server to use
    caches: Mapping[str, CacheStats]
    # A server can ask these two directly, without going through `app`.
    public: Public | None = None
    proxy: Proxy | None = None
    store: Store | None = None


@asynccontextmanager
async def open_gateway(
    settings: Settings,
    store: Store | None = None,
    clock: Callable[[], float] = time.monotonic,
    wrap: Callable[[Store], Store] | None = None,
    signer: Signer | None = None,
) -> AsyncIterator[Gateway]:
    data = DataFolder(settings.data)
    data.create()
    signer = signer or settings.signer()
    async with AsyncExitStack() as resources:
        store = store or await resources.enter_async_context(open_store(settings.store, data.store))
        if settings.store and await settle_layout(StoreRecords(store)) == "worker":
            log.warning(
                "%s already has sites, so every version will also be written flat for a Worker. "
                "If no Worker serves it, run `sitegate layout packed`",
                settings.store,
            )
        stamps = resources.enter_context(Stamps.open(data.stamps))
        yield _wire(settings, signer, wrap(store) if wrap else store, stamps, clock)


@asynccontextmanager
async def open_api(settings: Settings, gateway_url: str) -> AsyncIterator[Gateway]:
    """Opens the API alone, as a client of the gateway at `gateway_url`."""
    # Uploads can hold 96 connections open, and other requests must still find one.
    async with StorageClient(gateway_url, settings.signer(), max_connections=128) as storage:
        await _require_sitegate(storage, gateway_url)
        api = _api(settings, storage, settings.public_url or gateway_url)
        routes = [
            RawRoute(rb"/api/", api),
            Route("/healthz", _healthz),
            RawRoute(b"", no_such_route),
        ]
        yield Gateway(Router(routes), api, storage, replay_budget=0, caches={})


async def _require_sitegate(storage: StorageClient, gateway_url: str) -> None:
    """Refuses a Worker. A gateway that does not answer is no error, since it may be starting."""
    try:
        await asyncio.wait_for(storage.get(TRUST("probe")), _READY_SECONDS)
    except (StorageError, TimeoutError) as error:
        if isinstance(error, Refusal) and error.code is Code.INVALID_KEY:
            raise SitegateError(
                f"the API needs a Sitegate gateway, and {gateway_url} refuses its records, as the "
                "Worker does. Run `sitegate serve --store` on the same bucket instead"
            ) from None


def create_app() -> Starlette:
    """Returns the gateway for any ASGI server, configured by the environment."""

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with open_gateway(Settings()) as gateway:
            app.router.default = gateway.app
            yield

    app = Starlette(lifespan=lifespan)
    app.router.default = _not_started
    return app


async def _not_started(scope: Scope, receive: Receive, send: Send) -> None:
    raise RuntimeError(
        "The gateway opens its store in its lifespan, which has not run. Wrap the client in "
        "`async with app.router.lifespan_context(app)`, or test with gateway.emulator.Emulator"
    )


def _wire(
    settings: Settings, signer: Signer, store: Store, stamps: Stamps, clock: Callable[[], float]
) -> Gateway:
    share = settings.cache_mib * 2**20 // 16
    bodies = Bodies(6 * share, clock)
    versions = Versions(store, bodies, 5 * share, clock)
    heads = Heads(store, stamps, versions, share, clock)
    previews = Previews(store, stamps, settings.preview_links(), clock)
    domains = Domains(store, stamps, clock)
    origins = Origins(settings.hosts(), domains, previews, heads, settings.public_url)
    find_client = partial(client_address, proxies=settings.trusted_proxy)
    passwords = Passwords(settings.secrets(), find_client, clock)
    public = Public(heads, versions, bodies, origins, previews, passwords, settings.watched_slug)
    proxy = Proxy(store, signer, stamps, StoreCollector(store, stamps, signer.clock))

    async def readyz(_: Request) -> JSONResponse:
        try:
            await asyncio.wait_for(store.stat(READINESS), _READY_SECONDS)
        except (BackendError, TimeoutError) as error:
            log.warning("not ready: %r", error)
            return _status(503)
        if not await asyncio.to_thread(room_on, settings.data):
            return _status(503, error=Code.DISK_FULL.text)
        return _status(200)

    async def ask(request: Request) -> JSONResponse:
        """Tells Caddy whether to get a certificate for a name."""
        try:
            is_approved = await public.may_certify(request.query_params.get("domain", "")[:255])
        except BackendError:
            return _status(502)
        return _status(200 if is_approved else 404)

    app = Router(
        routes=[
            public,
            RawRoute(rb"/o/|/o-list$|/o-copy$|/o-collect$", proxy),
            Route("/healthz", _healthz),
            Route("/readyz", readyz),
            Route("/tls/ask", ask),
        ]
    )
    # With an underscore, the name cannot be a site's custom host.
    storage = StorageClient("http://in_process", signer, transport=_InProcess(app))
    api = _api(settings, storage, settings.public_url, settings.data)
    if not settings.no_api:
        app.routes.append(RawRoute(rb"/api/", api))
    app.routes.append(RawRoute(b"", or_a_page(no_such_route)))
    caches = {"heads": heads.stats, "files": bodies.stats}
    return Gateway(app, api, storage, 4 * share, caches, public, proxy, store)


def _api(
    settings: Settings, storage: StorageClient, public_url: str | None, scratch: Path | None = None
) -> Api:
    service = Service(
        SignedRecords(storage),
        settings.secrets(),
        public_url=public_url,
        hosts=settings.hosts(),
        previews=settings.preview_links(),
        open_registration=settings.open_registration,
        trusted_proxies=settings.trusted_proxy,
        organization_id=settings.organization_id,
        preview_seconds=settings.preview_seconds,
        renders=RenderQueue(scratch),
    )
    return Api(service)


async def _healthz(_: Request) -> JSONResponse:
    return _status(200)


def _status(status: int, **details: str) -> JSONResponse:
    return JSONResponse({"ok": status == 200, **details}, status, {"cache-control": "no-store"})


class _InProcess(httpx.ASGITransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            # As over a socket, a caller that gives up does not stop the proxy in mid-write.
            return await asyncio.shield(super().handle_async_request(request))
        except BackendError as error:  # in mid-body, where a socket would have been cut
            raise httpx.ReadError(str(error)) from error
