"""`sitegate domain`. These are the operator's, and reach storage with the signing secret."""

import os
from urllib.parse import urlsplit

from gateway.cli.help import Group
from gateway.cli.options import argument, json_flag, with_client
from gateway.client.output import report, table
from gateway.client.remote import Client
from gateway.errors import CommandError
from gateway.publishing.actions.domains import add_domain, domain_name, read_domains, remove_domain
from gateway.publishing.signed import SignedRecords

domain = Group(help="Serve sites at domains of their own.")

_host_argument = argument("host", "A name such as www.example.com.")


@domain.command()
@_host_argument
@argument("site", "As in its address under /p/.", metavar="KEY8/SLUG")
@json_flag
@with_client
def add(client: Client, host: str, site: str, as_json: bool) -> None:
    """Serve a site at a domain.

    Point the domain's DNS at the server yourself. Every gateway follows within a minute.

    sitegate domain add www.example.com 3f9a1c7e/docs
    """
    host = domain_name(host)
    urls = (client.url, os.environ.get("SITEGATE_PUBLIC_URL", ""))
    if any(urlsplit(url).hostname == host for url in urls):
        raise CommandError(f"{host} is the gateway's own name, and cannot be a site's")
    client.run_signed(lambda storage: add_domain(SignedRecords(storage), host, site))
    report({"host": host, "site": site}, as_json, f"{host} serves {site}")


@domain.command("list")
@json_flag
@with_client
def list_domains(client: Client, as_json: bool) -> None:
    """List the domains, apart from those of --custom-host."""
    found = client.run_signed(lambda storage: read_domains(SignedRecords(storage)))
    rows = [[host, "/".join(address)] for host, address in sorted(found.items())]
    domains = [{"host": host, "site": site} for host, site in rows]
    report({"domains": domains}, as_json, table([["HOST", "SITE"], *rows]))


@domain.command()
@_host_argument
@json_flag
@with_client
def remove(client: Client, host: str, as_json: bool) -> None:
    """Stop serving a site at a domain."""
    host = domain_name(host)
    client.run_signed(lambda storage: remove_domain(SignedRecords(storage), host))
    report({"removed": host}, as_json, f"Removed {host}")
