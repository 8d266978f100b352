"""Which host names are a site's own origin."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from gateway.site.keys import KEY8, SLUG, Address

HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}(\.[a-z0-9][a-z0-9-]{0,62})*")

_MAX_LABEL = 63
_LOCAL = re.compile(r"(.+\.)?localhost|127\.[0-9.]+|::1")


class Hosts:
    def __init__(self, domain: str, custom: Mapping[str, Address]) -> None:
        self._domain = domain
        self._custom = custom
        self._generated = re.compile(rf"({SLUG})--({KEY8})\.{re.escape(domain)}")

    def site_at(self, host_header: str) -> Address | None:
        """Letter case, a port and a final dot make no difference."""
        name = host_header.partition(":")[0].strip().lower().rstrip(".")
        if address := self._custom.get(name):
            return address
        match = self._generated.fullmatch(name)
        return Address(match[2], match[1]) if match else None

    def url_of(self, address: Address, gateway_origin: str) -> str | None:
        """The site's own root, if there is one that a visitor of that gateway could reach."""
        gateway = urlsplit(gateway_origin)
        name = next((name for name, site in self._custom.items() if site == address), None)
        label = f"{address.slug}--{address.key8}"
        fits = len(label) <= _MAX_LABEL and not label.startswith("xn--")  # which means Punycode
        reachable = self._domain != "localhost" or _LOCAL.fullmatch(gateway.hostname or "")
        if name is None and fits and reachable:
            name = f"{label}.{self._domain}"
        return name and f"{gateway.scheme}://{name}{f':{gateway.port}' if gateway.port else ''}/"
