"""Which host names are the origin of a site or of a preview."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import idna

from gateway.site.keys import KEY8, SLUG, Address

HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}(\.[a-z0-9][a-z0-9-]{0,62})*")

_MAX_LABEL = 63
_LOCAL = re.compile(r"(.+\.)?localhost|127\.[0-9.]+|::1")
# A domain has a dot, and its last label starts with a letter, so that it is no IP address.
_DOMAIN = re.compile(r"(?=.{1,253}\Z)([a-z0-9][a-z0-9-]{0,62}\.)+[a-z][a-z0-9-]{0,62}")


class PreviewHost(NamedTuple):
    """The parts of `<label>-<slug_hash>-<key8>`, which is a preview's name under the site domain.

    A slug may fill a whole DNS label, so the name has only its hash. No site's own name has this
    form, because it has no double hyphen.
    """

    label: str
    slug_hash: str
    key8: str

    @classmethod
    def of(cls, address: Address, label: str = "") -> "PreviewHost":
        return cls(label, slug_hash(address.slug), address.key8)

    def __str__(self) -> str:
        return "-".join(self)


class Hosts:
    def __init__(self, domain: str, custom: Mapping[str, Address]) -> None:
        self._domain = domain
        self.custom = custom
        self._site = re.compile(rf"({SLUG})--({KEY8})\.{re.escape(domain)}")
        self._other_site = re.compile(rf"({KEY8})-({SLUG})-site\.{re.escape(domain)}")
        self._preview = re.compile(
            rf"([0-9a-f]{{32}}|[2-7a-z]{{40}})-([0-9a-f]{{12}})-({KEY8})\.{re.escape(domain)}"
        )

    def find(self, name: str) -> Address | PreviewHost | None:
        """Returns what a `host_name` stands for, unless it is a stored domain."""
        if address := self.custom.get(name):
            return address
        if site := self._site.fullmatch(name):
            return Address(site[2], site[1])
        if site := self._other_site.fullmatch(name):
            address = Address(*site.groups())
            return address if name.startswith(_label_of(address)) else None
        preview = self._preview.fullmatch(name)
        return PreviewHost(*preview.groups()) if preview else None

    def domains_of(self, address: Address, domains: Mapping[str, Address]) -> list[str]:
        """Returns a site's custom hosts, and then those of the stored `domains` that serve it."""
        stored = (name for name, site in domains.items() if site == address)
        names = [name for name, site in self.custom.items() if site == address]
        return names + [name for name in stored if self.find(name) is None]

    def url_of(
        self, address: Address, gateway_origin: str, domains: Mapping[str, Address] | None = None
    ) -> str | None:
        """Returns the site's own root, if a visitor of that gateway could reach one."""
        if names := self.domains_of(address, domains or {}):
            return _url(names[0], gateway_origin)
        return self.url_under_domain(_label_of(address), gateway_origin)

    def url_under_domain(self, label: str, gateway_origin: str) -> str | None:
        fits = len(label) <= _MAX_LABEL
        is_local = _LOCAL.fullmatch(urlsplit(gateway_origin).hostname or "")
        reachable = self._domain != "localhost" or is_local
        return _url(f"{label}.{self._domain}", gateway_origin) if fits and reachable else None


def host_name(host_header: str) -> str:
    """Returns the name in lower case, without a port or a final dot."""
    return host_header.partition(":")[0].strip().lower().rstrip(".")


def in_ascii(name: str) -> str:
    """Returns a name that a person has typed as browsers send it, if it has such a form."""
    with suppress(UnicodeError):
        name = name if name.isascii() else idna.encode(name, uts46=True).decode()
    return name.lower().removesuffix(".")


def is_domain(name: str) -> bool:
    """Returns whether the name could be stored as a site's domain."""
    return _DOMAIN.fullmatch(name) is not None


def slug_hash(slug: str) -> str:
    return hashlib.sha256(slug.encode()).hexdigest()[:12]


def _label_of(address: Address) -> str:
    """Returns a site's name under the site domain.

    Hyphens in the third and fourth places are reserved, as for Punycode, and get no certificate.
    The other form cannot be taken for the usual one, which has no hyphen in its last eight places.
    """
    usual = f"{address.slug}--{address.key8}"
    return f"{address.key8}-{address.slug}-site" if usual[2:4] == "--" else usual


def _url(host: str, gateway_origin: str) -> str:
    gateway = urlsplit(gateway_origin)
    return f"{gateway.scheme}://{host}{f':{gateway.port}' if gateway.port else ''}/"
