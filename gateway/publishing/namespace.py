"""One owner's sites, and the bound on how many slugs it may reserve."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from gateway.concurrency import until_swapped
from gateway.errors import Problem, PublishError
from gateway.publishing.records import Check, Records, Versioned, invalid, no_check
from gateway.site.keys import CAPACITY, HEAD, Address, check_slug, site_decided_by
from gateway.site.records import V1, Digest, Record, Slug
from signer import StorageClient

MAX_SLUGS = 50


class Capacity(Record):
    v: V1
    owner_digest: Digest
    slugs: Annotated[list[Slug], Field(max_length=MAX_SLUGS)]


class Namespace:
    def __init__(self, storage: StorageClient, owner: str, check_rights: Check = no_check) -> None:
        """`check_rights` refuses a token that has been revoked since it opened the namespace."""
        self.storage = storage
        self.records = Records(storage)
        self.owner = owner
        self.key8 = owner[:8]
        self.check_rights = check_rights

    def address(self, slug: str) -> Address:
        check_slug(slug)
        return Address(self.key8, slug)

    async def slugs(self) -> list[str]:
        """Every slug that has a head, tombstones included."""
        keys = await self.records.keys(HEAD.prefix(self.key8))
        return sorted(address.slug for address in map(site_decided_by, keys) if address)

    async def has_reserved(self, slug: str) -> bool:
        """A broken record is left for `reserve` to report, since a mere retry does not need it."""
        with suppress(PublishError):
            capacity, _ = await self._capacity()
            return capacity is not None and slug in capacity.slugs
        return False

    async def reserve(self, slug: str) -> None:
        """One record holds all the slugs, so writers of different slugs cannot pass the bound."""

        async def attempt() -> bool:
            capacity, unchanged = await self._capacity()
            if capacity and slug in capacity.slugs:
                return True
            slugs = sorted({slug, *(capacity.slugs if capacity else await self.slugs())})
            if len(slugs) > MAX_SLUGS:
                message = f"A namespace holds {MAX_SLUGS} slugs, deleted ones included: reuse one"
                raise PublishError(Problem.SITE_LIMIT, message)
            reserved = Capacity(v=1, owner_digest=self.owner, slugs=slugs)
            return await self.records.swap(CAPACITY(self.owner), reserved, unchanged)

        message = "The slug could not be reserved: try again"
        await until_swapped(attempt, PublishError(Problem.CAPACITY_UNCERTAIN, message))

    async def _capacity(self) -> Versioned[Capacity]:
        capacity, _ = found = await self.records.read_versioned(CAPACITY(self.owner), Capacity)
        if capacity and (
            capacity.owner_digest != self.owner or capacity.slugs != sorted(set(capacity.slugs))
        ):
            raise invalid(CAPACITY(self.owner))
        return found
