"""The domains that the operator has given to sites.

One record holds them all, so that a gateway can tell a made-up host without asking the store.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from gateway.site.events import Logged
from gateway.site.keys import KEY8, SLUG, Address
from gateway.site.records import V1

MAX_DOMAINS = 10_000


class DomainTable(Logged):
    size_limit: ClassVar = 4 * 2**20
    settings: ClassVar = {"sites"}

    v: V1 = 1
    sites: Mapping[str, Annotated[str, Field(pattern=f"^{KEY8}/{SLUG}$")]] = {}

    def addresses(self) -> dict[str, Address]:
        return {host: Address(*site.split("/")) for host, site in self.sites.items()}
