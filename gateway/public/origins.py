"""Which site or preview a `Host` stands for, and which host a site or a preview has."""

from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import urlsplit

from gateway.public.cache import Loaded, NotLoaded, read_ahead
from gateway.public.domains import Domains
from gateway.public.heads import Heads
from gateway.public.previews import Previews
from gateway.public.request import Visit
from gateway.site.hosts import Hosts, PreviewHost, host_name, is_domain
from gateway.site.keys import Address
from gateway.site.preview_links import PreviewId
from gateway.web import HEALTH_CHECKS


class Origin(NamedTuple):
    address: Address | None  # None if a name has a preview's form, but leads to no site.
    preview: PreviewId | None = None
    is_custom: bool = False


class Origins:
    def __init__(
        self,
        hosts: Hosts,
        domains: Domains,
        previews: Previews,
        heads: Heads,
        public_url: str | None,
    ) -> None:
        self.mount = urlsplit(public_url or "").path  # A reverse proxy strips this from requests.
        self._hosts = hosts
        self._domains = domains
        self._previews = previews
        self._heads = heads
        self.public_url = public_url
        self._by_form = lru_cache(maxsize=16_384)(self._find_by_form)

    def at(self, host: str, path: bytes, loaded: Loaded) -> Origin | None:
        """Returns the host's origin, or None if it is the gateway's. It may raise `NotLoaded`."""
        found = self._by_form(host)
        if found is None or isinstance(found, Origin):
            return found
        if isinstance(found, PreviewHost):
            preview = self._previews.links.open_host(found)
            site = self._previews.site_of(found, preview, loaded) if preview else None
            return Origin(site, preview)
        # Health checks must be answered while the store is down, so they never wait for it.
        sites = self._domains.last_known
        try:
            sites = sites if path in HEALTH_CHECKS else self._domains.get(loaded)
        except NotLoaded:
            if found in sites:  # After a quiet minute, its site's head has lapsed as well.
                read_ahead(partial(self._heads.get, sites[found]))
            raise
        return Origin(sites[found], is_custom=True) if found in sites else None

    def own_url(self, visit: Visit) -> str | None:
        """Returns the link to the own origin of the visit's site or preview, if it has one."""
        gateway = self.public_url or f"http://{visit.headers.get(b'host', b'').decode()}"
        try:
            if visit.preview:
                url = self._previews.links.urls(visit.address, visit.preview, gateway).own
            else:
                url = self._hosts.url_of(visit.address, gateway, self._domains.get(visit.loaded))
        except ValueError:  # The `Host` has an impossible port or address.
            return None
        # Without a public URL the scheme is unknown, so the visitor keeps the one that it has.
        return url if self.public_url or not url else url.removeprefix("http:")

    def _find_by_form(self, host: str) -> Origin | PreviewHost | str | None:
        """Returns what the name alone tells, or the name if only the stored domains can tell."""
        found = self._hosts.find(name := host_name(host))
        if isinstance(found, Address):
            return Origin(found, is_custom=name in self._hosts.custom)
        is_own = name == urlsplit(self.public_url or "").hostname
        return found or (name if is_domain(name) and not is_own else None)
