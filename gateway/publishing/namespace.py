"""One owner's sites, and the bound on how many slugs it may reserve."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from gateway.concurrency import swap_attempts, together
from gateway.errors import BackendError, InvalidRecord, Problem, PublishError
from gateway.publishing.signed import SignedRecords
from gateway.site.keys import CAPACITY, HEAD, Address, check_slug, site_decided_by
from gateway.site.records import V1, Digest, Record, Slug
from gateway.versions.records import Check, Versioned, no_check

MAX_SLUGS = 50


class Capacity(Record):
    v: V1
    owner_digest: Digest
    slugs: Annotated[list[Slug], Field(max_length=MAX_SLUGS)]


class Namespace:
    def __init__(self, records: SignedRecords, owner: str, check_rights: Check = no_check) -> None:
        self.records = records
        self.owner = owner
        self.key8 = owner[:8]
        self.check_rights = check_rights  # refuses a token that has been revoked meanwhile

    def address(self, slug: str) -> Address:
        check_slug(slug)
        return Address(self.key8, slug)

    async def slugs(self) -> list[str]:
        """Lists every slug that has a head, tombstones included."""
        keys = await self.records.keys(HEAD.prefix(self.key8))
        return sorted(address.slug for address in map(site_decided_by, keys) if address)

    async def known_slugs(self) -> list[str]:
        """Lists those too that have only a preview or a setting."""
        (capacity, _), slugs = await together(self._capacity(), self.slugs())
        return sorted({*slugs, *(capacity.slugs if capacity else ())})

    async def has_reserved(self, slug: str) -> bool:
        """Whether the slug is known to be reserved. A broken record is for `reserve` to report."""
        with suppress(BackendError):
            capacity, _ = await self._capacity()
            return capacity is not None and slug in capacity.slugs
        return False

    async def reserve(self, slug: str) -> None:
        """Counts a slug against the bound. One record holds them all, so no race can pass it."""
        async for _ in swap_attempts():
            reserved, unchanged = await self.check_room(slug)
            if not reserved or await self.records.swap(CAPACITY(self.owner), reserved, unchanged):
                return
        raise PublishError(Problem.CAPACITY_UNCERTAIN, "The slug could not be reserved: try again")

    async def check_room(self, slug: str) -> Versioned[Capacity]:
        """Refuses a slug too many. Returns the record that would reserve it, if one is needed."""
        capacity, unchanged = await self._capacity()
        if capacity and slug in capacity.slugs:
            return Versioned(None, unchanged)
        slugs = sorted({slug, *(capacity.slugs if capacity else await self.slugs())})
        if len(slugs) > MAX_SLUGS:
            message = f"A namespace holds {MAX_SLUGS} slugs, deleted ones included: reuse one"
            raise PublishError(Problem.SITE_LIMIT, message)
        return Versioned(Capacity(v=1, owner_digest=self.owner, slugs=slugs), unchanged)

    async def _capacity(self) -> Versioned[Capacity]:
        capacity, _ = found = await self.records.read_versioned(CAPACITY(self.owner), Capacity)
        if capacity and (
            capacity.owner_digest != self.owner or capacity.slugs != sorted(set(capacity.slugs))
        ):
            raise InvalidRecord(
                CAPACITY(self.owner), "its owner or the order of its slugs is wrong"
            )
        return found
