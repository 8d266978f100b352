"""What a handler is given, whether the request came by REST or by MCP."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from starlette.requests import Request

from gateway.concurrency import Semaphores, for_trusted, together
from gateway.errors import SitegateError
from gateway.publishing.access.actor import Actor, Shares
from gateway.publishing.access.quotas import Counters, Quota
from gateway.publishing.access.tokens import Tokens
from gateway.publishing.renders import RenderQueue
from gateway.publishing.signed import SignedRecords
from gateway.publishing.site import OpenSite
from gateway.publishing.tickets import UploadTickets
from gateway.publishing.uploads import Bases
from gateway.site.contract import NAMESPACE_HEADER
from gateway.site.hosts import Hosts
from gateway.site.preview_links import PreviewLinks
from gateway.versions.site import SiteReader, SiteState
from gateway.web import Network, client_address
from signer import Signer

_LOOPBACK = "127.0.0.1"

P = TypeVar("P", covariant=True)
B = TypeVar("B", covariant=True)


@dataclass
class Service:
    """What all requests share, and the operator's settings that the API follows."""

    records: SignedRecords
    secrets: Sequence[str] = field(repr=False)
    public_url: str | None
    hosts: Hosts
    previews: PreviewLinks
    open_registration: bool
    trusted_proxies: Sequence[Network]
    organization_id: str
    preview_seconds: int
    renders: RenderQueue

    def __post_init__(self) -> None:
        self.signer = Signer(*self.secrets)
        self.counters = Counters(self.records)
        self.tokens = Tokens(self.records, self.secrets)
        self.grants = UploadTickets(self.records, self.secrets)
        self.bases = Bases()
        self.patches = Semaphores()
        self.requests = Shares("requests", trusted=256, untrusted=32)
        self.downloads = Shares("downloads", trusted=16, untrusted=6)
        self.body_bytes = Shares("large requests", trusted=64 * 2**20, untrusted=16 * 2**20)
        self.body_values = Shares("large requests", trusted=2**19, untrusted=2**18)


@dataclass
class Caller:
    """What the HTTP request says, apart from its path and body."""

    service: Service
    token: str
    key8: str  # the namespace that it names, if any
    address: str
    origin: str  # of sites and of presigned URLs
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
            request.headers.get(NAMESPACE_HEADER, ""),
            client_address(peer, forwarded, service.trusted_proxies),
            service.public_url or _origin_of_socket(request),
            until_answered,
        )

    async def authenticate(self, slug: object = None) -> tuple[Actor, SiteState | None]:
        """Checks the token. If it is a known one, the site `slug` is read meanwhile."""
        tokens = self.service.tokens
        reading = _read_ahead(tokens.last_seen_as(self.token), slug)
        self._actor, state = await together(tokens.authenticate(self.token, self.key8), reading)
        for_trusted.set(self._actor.trusted)
        return self._actor, state

    @property
    def quota(self) -> Quota:
        return Quota(self.service.counters, self.address, self._actor)

    async def hold(self, shares: Shares, units: int = 1) -> None:
        """Takes from the token's share until the reply is sent. Without a token there is none."""
        actor = self._actor or (await self.authenticate())[0]
        self.until_answered.enter_context(shares.hold(actor.tenant, units))


@dataclass(frozen=True)
class Call(Generic[P, B]):
    caller: Caller
    authenticated: Actor | None  # None only where the endpoint needs no scope
    opened: OpenSite | None  # None only where the path has no slug
    params: P
    body: B
    raw: Any  # the body as it was sent, which is what identifies a request

    @property
    def actor(self) -> Actor:
        assert self.authenticated
        return self.authenticated

    @property
    def site(self) -> OpenSite:
        assert self.opened
        return self.opened

    @property
    def service(self) -> Service:
        return self.caller.service


async def _read_ahead(known: Actor | None, slug: object) -> SiteState | None:
    if known and isinstance(slug, str):
        with suppress(SitegateError):  # It is met again, once the caller may be told of it.
            return await SiteReader(known.namespace.records, known.namespace.address(slug)).state()
    return None


def _origin_of_socket(request: Request) -> str:
    """Returns the listener's origin, never the Host header's. A Unix socket is at localhost."""
    host, port = request.scope.get("server") or ("", None)
    if port is None:
        return "http://localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
