"""A page of a private site, and one at a stored domain, each beside the same page without that."""

import asyncio
import base64

from gateway.publishing.actions.domains import add_domain
from gateway.publishing.actions.settings import protect
from gateway.site.keys import Address
from loadtests.bench.content import FILES
from loadtests.bench.wrk import Load, Request
from tests.support.processes import ServerProcess
from tests.support.sites import new_site, own_host, publish

_PASSWORD = "for the benchmark"
_DOMAIN = "www.example.test"


def behind_a_password(gateway: ServerProcess) -> dict[str, Load]:
    credentials = base64.b64encode(f"visitor:{_PASSWORD}".encode()).decode()
    host = own_host(_new_site(gateway, password=_PASSWORD))
    return _beside_a_public_page(gateway, {"Host": host, "Authorization": f"Basic {credentials}"})


def at_a_stored_domain(gateway: ServerProcess) -> dict[str, Load]:
    _new_site(gateway, domain=_DOMAIN)
    return _beside_a_public_page(gateway, {"Host": _DOMAIN})


def _beside_a_public_page(gateway: ServerProcess, headers: dict[str, str]) -> dict[str, Load]:
    page, public = Request("/page.html", body=FILES["page.html"]), own_host(_new_site(gateway))
    return {
        "Sitegate": Load(gateway.url, [page._replace(headers=headers)]).checked(),
        "public": Load(gateway.url, [page._replace(headers={"Host": public})]).checked(),
    }


def _new_site(gateway: ServerProcess, password: str = "", domain: str = "") -> Address:
    async def run() -> Address:
        async with gateway.storage() as storage:
            await publish(site := new_site(storage), FILES)
            if password:
                await site.do(protect, password)
            if domain:
                await add_domain(site.records, domain, "/".join(site.address))
            return site.address

    return asyncio.run(run())
