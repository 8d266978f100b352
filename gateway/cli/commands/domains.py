"""`sitegate domain`. These are the operator's, and reach storage with the signing secret."""

import os
from urllib.parse import urlsplit

from gateway.cli.declare import argument, command
from gateway.cli.help import Group
from gateway.cli.options import CLIENT, JSON, STORAGE
from gateway.client.output import report, table
from gateway.client.remote import Client
from gateway.errors import CommandError
from gateway.publishing.actions.domains import add_domain, domain_name, read_domains, remove_domain
from gateway.publishing.signed import SignedRecords
from signer import StorageClient

domain = Group(help="Serve sites at domains of their own.")

_HOST = argument("HOST", "A name such as www.example.com.")


@command(domain)
async def add(
    host: str = _HOST,
    site: str = argument("KEY8/SLUG", "As in its address under /p/."),
    as_json: bool = JSON,
    client: Client = CLIENT,
) -> None:
    """Serve a site at a domain.

    Point the domain's DNS at the server yourself. Every gateway follows within a minute.

    sitegate domain add www.example.com 3f9a1c7e/docs
    """
    host = domain_name(host)
    urls = (client.url, os.environ.get("SITEGATE_PUBLIC_URL", ""))
    if any(urlsplit(url).hostname == host for url in urls):
        raise CommandError(f"{host} is the gateway's own name, and cannot be a site's")
    async with client.storage() as storage:
        await add_domain(SignedRecords(storage), host, site)
    report({"host": host, "site": site}, as_json, f"{host} serves {site}")


@command(domain, "list")
async def list_domains(as_json: bool = JSON, storage: StorageClient = STORAGE) -> None:
    """List the domains, apart from those of --custom-host."""
    found = await read_domains(SignedRecords(storage))
    rows = [[host, "/".join(address)] for host, address in sorted(found.items())]
    domains = [{"host": host, "site": site} for host, site in rows]
    report({"domains": domains}, as_json, table([["HOST", "SITE"], *rows]))


@command(domain)
async def remove(host: str = _HOST, as_json: bool = JSON, storage: StorageClient = STORAGE) -> None:
    """Stop serving a site at a domain."""
    host = domain_name(host)
    await remove_domain(SignedRecords(storage), host)
    report({"removed": host}, as_json, f"Removed {host}")
