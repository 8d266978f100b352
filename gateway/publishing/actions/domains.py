"""The operator's changes to the table of domains, each of which is one compare-and-swap."""

import re
import time

from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import OPERATOR
from gateway.site.domains import MAX_DOMAINS, DomainTable
from gateway.site.events import Event
from gateway.site.hosts import in_ascii, is_domain
from gateway.site.keys import DOMAINS, KEY8, SLUG, Address
from gateway.versions.records import Records
from gateway.versions.site import SiteReader


async def read_domains(records: Records) -> dict[str, Address]:
    return (await records.read(DOMAINS, DomainTable) or DomainTable()).addresses()


async def add_domain(records: Records, host: str, site: str) -> None:
    """Serves the site `<key8>/<slug>` at a host. Repeating this does no harm."""
    if not re.fullmatch(f"{KEY8}/{SLUG}", site):
        raise PublishError(Problem.BAD_REQUEST, f"{site!r} is not KEY8/SLUG")
    reader = SiteReader(records, Address(*site.split("/")))
    head, _ = await reader.head()
    if not (head.site if head else await reader.pointer()):
        raise PublishError(Problem.NOT_FOUND, f"No site is live at {site}")

    async def with_host(table: DomainTable) -> DomainTable:
        sites = {host: site, **table.sites}
        if sites[host] != site:
            message = f"{host} belongs to {sites[host]}: remove it first"
            raise PublishError(Problem.BAD_REQUEST, message)
        if len(sites) > MAX_DOMAINS:
            raise PublishError(Problem.BAD_REQUEST, f"A store has up to {MAX_DOMAINS:,} domains")
        event = Event.of(reader.address, "domain", OPERATOR, time.time(), {"added": host})
        return table.changed(DOMAINS, event, sites={**table.sites, host: site})

    await records.change(DOMAINS, DomainTable, with_host)


async def remove_domain(records: Records, host: str) -> None:
    if (address := (await read_domains(records)).get(host)) is None:
        raise PublishError(Problem.NOT_FOUND, f"{host} is not a stored domain")

    async def without_host(table: DomainTable) -> DomainTable:
        sites = {name: site for name, site in table.sites.items() if name != host}
        event = Event.of(address, "domain", OPERATOR, time.time(), {"removed": host})
        return table.changed(DOMAINS, event, sites=sites)

    await records.change(DOMAINS, DomainTable, without_host)


def domain_name(text: str) -> str:
    if not is_domain(name := in_ascii(text)):
        raise PublishError(
            Problem.BAD_REQUEST,
            f"{text[:300]!r} is not a domain, such as www.example.com: "
            "it takes no scheme, port or wildcard",
        )
    return name
