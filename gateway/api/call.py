"""What a handler is given, whether the request came by REST or by MCP."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from starlette.requests import Request

from gateway.api.models import InSite
from gateway.concurrency import for_trusted
from gateway.publishing.access.actor import Actor, Shares
from gateway.publishing.access.quotas import Counters, Quota
from gateway.publishing.access.tokens import Tokens
from gateway.publishing.actions.patch import RunningPatches
from gateway.publishing.build.builder import Builder
from gateway.publishing.build.render import RenderQueue
from gateway.publishing.commit.operations import Site
from gateway.publishing.files.tickets import UploadTickets
from gateway.publishing.records import Records
from gateway.site.hosts import Hosts
from gateway.site.preview_links import PreviewLinks
from signer import Signer, StorageClient

Network = IPv4Network | IPv6Network

_LOOPBACK = "127.0.0.1"

P = TypeVar("P", covariant=True)
B = TypeVar("B", covariant=True)


@dataclass(frozen=True)
class Options:
    """The operator's settings that the API follows."""

    public_url: str | None
    hosts: Hosts
    preview_links: PreviewLinks
    open_registration: bool
    trusted_proxies: Sequence[Network]
    organization_id: str
    preview_seconds: int
    scratch: Path | None


class Service:
    """What all requests share."""

    def __init__(self, storage: StorageClient, secrets: Sequence[str], options: Options) -> None:
        self.options = options
        self.signer = Signer(*secrets)
        self.records = Records(storage)
        self.counters = Counters(self.records)
        self.tokens = Tokens(storage)
        self.grants = UploadTickets(storage, secrets)
        self.previews = options.preview_links
        self.renders = RenderQueue(options.scratch)
        self.patches = RunningPatches()
        self.requests = Shares("requests", trusted=256, untrusted=32)
        self.downloads = Shares("downloads", trusted=16, untrusted=6)


@dataclass
class Caller:
    """What the HTTP request says, apart from its path and body."""

    service: Service
    token: str
    address: str
    origin: str  # This is the origin of sites and of presigned URLs.
    until_answered: ExitStack
    _actor: Actor | None = None

    @classmethod
    def of(cls, request: Request, service: Service, until_answered: ExitStack) -> Self:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
        peer = request.client.host if request.client else _LOOPBACK  # A Unix socket has none.
        return cls(
            service,
            token.strip() if scheme.lower() == "bearer" else "",
            client_address(peer, forwarded, service.options.trusted_proxies),
            service.options.public_url or _origin_of_socket(request),
            until_answered,
        )

    async def authenticate(self) -> Actor:
        self._actor = await self.service.tokens.authenticate(self.token)
        for_trusted.set(self._actor.trusted)
        return self._actor

    async def hold(self, shares: Shares, units: int = 1) -> None:
        """Takes from the token's share until the reply is sent. Without a token there is none."""
        actor = self._actor or await self.authenticate()
        self.until_answered.enter_context(shares.hold(actor.holder, units))


@dataclass(frozen=True)
class Call(Generic[P, B]):
    caller: Caller
    authenticated: Actor | None  # It is None only where the endpoint needs no scope.
    params: P
    body: B
    raw: Any  # This is the body as it was sent, which is what identifies a request.

    @property
    def actor(self) -> Actor:
        assert self.authenticated
        return self.authenticated

    @property
    def service(self) -> Service:
        return self.caller.service

    @property
    def quota(self) -> Quota:
        return Quota(self.service.counters, self.caller.address, self.authenticated)


def site_of(call: Call[InSite, object]) -> Site:
    actor = call.actor
    return Site(actor.namespace, call.params.slug, quota=call.quota, may_publish=actor.may_publish)


def builder_of(call: Call[InSite, object]) -> Builder:
    return Builder(site_of(call), call.actor.holder, call.service.renders, call.actor.label)


def _origin_of_socket(request: Request) -> str:
    """Never from the Host header. A Unix socket has no port, and its clients call it localhost."""
    host, port = request.scope.get("server") or ("", None)
    if port is None:
        return "http://localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def client_address(peer: str, forwarded_for: str, proxies: Sequence[Network]) -> str:
    """Each trusted proxy vouches for the hop before it. Anything further left may be invented."""
    client = peer
    for hop in (peer, *reversed(forwarded_for.split(","))):
        try:
            address = ip_address(hop.strip())
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        client = str(address)
        if not any(address in network for network in proxies):
            break
    return client
