"""The operator's changes to the table of domains, each of which is one compare-and-swap."""

import re
from collections.abc import Callable

from gateway.concurrency import until_swapped
from gateway.errors import Problem, PublishError
from gateway.publishing.records import Records, Versioned
from gateway.site.domains import MAX_DOMAINS, MAX_DOMAINS_BYTES, DomainTable
from gateway.site.hosts import is_domain
from gateway.site.keys import DOMAINS, KEY8, SLUG, Address
from gateway.site.records import parse_head
from signer import StorageClient


class Domains:
    def __init__(self, storage: StorageClient) -> None:
        self._storage = storage

    async def all(self) -> dict[str, Address]:
        return ((await self._read()).record or DomainTable()).addresses()

    async def add(self, host: str, site: str) -> None:
        """`site` is `<key8>/<slug>`. Repeating this does no harm."""
        if not re.fullmatch(f"{KEY8}/{SLUG}", site):
            raise PublishError(Problem.BAD_REQUEST, f"{site!r} is not KEY8/SLUG")
        if not await self._is_live(Address(*site.split("/"))):
            raise PublishError(Problem.NOT_FOUND, f"No site is live at {site}")

        def with_host(sites: dict[str, str]) -> None:
            if (other := sites.setdefault(host, site)) != site:
                message = f"{host} belongs to {other}: remove it first"
                raise PublishError(Problem.BAD_REQUEST, message)
            if len(sites) > MAX_DOMAINS:
                raise PublishError(
                    Problem.BAD_REQUEST, f"A store has up to {MAX_DOMAINS:,} domains"
                )

        await self._change(with_host)

    async def remove(self, host: str) -> None:
        if host not in await self.all():
            raise PublishError(Problem.NOT_FOUND, f"{host} is not a stored domain")
        await self._change(lambda sites: sites.pop(host, None))

    async def _is_live(self, address: Address) -> bool:
        head, _ = await Records(self._storage).read_with(
            address.head_key, lambda body: parse_head(body, address)
        )
        return bool(head.site if head else await self._storage.get(address.pointer_key))

    async def _read(self) -> Versioned[DomainTable]:
        records = Records(self._storage, MAX_DOMAINS_BYTES)
        return await records.read_with(DOMAINS, DomainTable.decode)

    async def _change(self, change: Callable[[dict[str, str]], object]) -> None:
        async def attempt() -> bool:
            table, unchanged = await self._read()
            change(sites := dict(table.sites) if table else {})
            changed = DomainTable(sites=sites)
            return changed == table or await Records(self._storage).swap(
                DOMAINS, changed, unchanged
            )

        message = "The domains could not be changed: try again"
        await until_swapped(attempt, PublishError(Problem.STORAGE_UNAVAILABLE, message))


def domain_name(text: str) -> str:
    if not is_domain(name := text.lower().removesuffix(".")):
        raise PublishError(
            Problem.BAD_REQUEST,
            f"{text[:300]!r} is not a domain in ASCII, such as www.example.com: "
            "it takes no scheme, port or wildcard",
        )
    return name
