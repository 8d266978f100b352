"""Which host names are a site's own origin."""

import hashlib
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
        name = next((name for name, site in self._custom.items() if site == address), None)
        return _url(
            name or self._host(f"{address.slug}--{address.key8}", gateway_origin), gateway_origin
        )

    def preview_url(self, address: Address, dns_label: str, gateway_origin: str) -> str | None:
        """The root of a named preview: `<dns_label>-<slug_hash>-<key8>` under the site domain.

        A slug may fill a whole label, so the host has only its hash. Every site with a preview
        has a ledger, so the site is the one under `ledger/<key8>/` whose slug has that hash. No
        site's own host has this form, because it has no double hyphen.
        """
        label = f"{dns_label}-{slug_hash(address.slug)}-{address.key8}"
        return _url(self._host(label, gateway_origin), gateway_origin)

    def _host(self, label: str, gateway_origin: str) -> str | None:
        fits = len(label) <= _MAX_LABEL and not label.startswith("xn--")  # That would be Punycode.
        is_local = _LOCAL.fullmatch(urlsplit(gateway_origin).hostname or "")
        reachable = self._domain != "localhost" or is_local
        return f"{label}.{self._domain}" if fits and reachable else None


def slug_hash(slug: str) -> str:
    return hashlib.sha256(slug.encode()).hexdigest()[:12]


def _url(host: str | None, gateway_origin: str) -> str | None:
    gateway = urlsplit(gateway_origin)
    return host and f"{gateway.scheme}://{host}{f':{gateway.port}' if gateway.port else ''}/"
