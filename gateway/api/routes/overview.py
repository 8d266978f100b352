"""What sites there are, and who has changed them."""

import time
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from pydantic import Field

from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.api.routes.sites import address_book
from gateway.concurrency import together
from gateway.publishing.activity import ActivityEntry, read_activity
from gateway.publishing.inventory import Holding, look_at, take_inventory
from gateway.site.addresses import AddressBook, Addresses
from gateway.site.events import Author
from gateway.site.keys import Address
from gateway.site.ledger import Ledger, Retention
from gateway.site.records import Digest, Key8

_MARK = "(_=[-.:~0-9a-zTZ]{0,80}|[-_0-9a-z]+=[0-9]{1,16})"  # one log's part of a cursor

routes = Routes()


class PageOfSites(RequestModel):
    limit: int = Field(500, ge=1, le=1000, strict=False, description="A namespace is never split")
    after: Key8 | None = Field(None, description="The last reply's `nextAfter`")


class OfRow(InSite):
    brief: bool = Field(
        False, strict=False, description="Leave out what takes longer with a long history"
    )


class PageOfEvents(RequestModel):
    limit: int = Field(50, ge=1, le=200, strict=False, description="The most events to list")
    before: str = Field(
        "", pattern=f"^({_MARK}(&{_MARK})*)?$", description="The last reply's `nextBefore`"
    )


class PageOfSiteEvents(InSite, PageOfEvents):
    pass


class InventoryRow(Addresses):
    key8: str
    slug: str
    status: Literal["live", "deleted", "never published", "damaged"]
    damaged: str | None = Field(description="What cannot be read. Other members may then be unset")
    domains: list[str]
    protected: bool
    revision: int
    updated_at: str | None = Field(description="Of the last publication or deletion")
    updated_by: Author | None
    retention: Retention | None = Field(description="Null if every version is kept")
    settings_id: Digest = Field(description="It changes with the password and the retention")
    versions: int | None = Field(description="How many have not expired. Null if `brief`")
    previews: int
    digest: Digest | None = Field(description="Of the live version, as are the next three")
    notes: int
    files: int
    bytes: int
    stored_bytes: int | None = Field(description="With its old versions. Null if `brief`")


class Inventory(Success):
    """By `key8` and slug. A deleted site is left out once it occupies nothing."""

    key8: Key8 | None = Field(description="The namespace that was listed, or null for all")
    sites: list[InventoryRow]
    next_after: Key8 | None = Field(description="The `after` of the next page, if there may be one")


class SiteFound(Success):
    """One site's row of the inventory."""

    site: InventoryRow


class Activity(Success):
    """Newest first."""

    events: list[ActivityEntry]
    next_before: str | None = Field(description="The `before` of the next page, if there is one")


@routes.add("GET", "/inventory", scope="sites:read", is_safe_without_slug=True, spans_all=True)
async def list_inventory(call: Call[PageOfSites, None]) -> Inventory:
    """List the token's sites, with their addresses, settings, last changes and space."""
    scope, page = call.actor.reach, call.params
    (holdings, more), book = await together(
        take_inventory(call.service.records, scope, page.after or "", page.limit),
        address_book(call, may_be_partial=False),
    )
    rows = (_row(each, book) for each in holdings)
    shown = [row for row in rows if row.status != "deleted" or row.stored_bytes or row.domains]
    return Inventory(key8=scope[0] if scope else None, sites=shown, next_after=more)


@routes.add("GET", "/inventory/{slug}", scope="sites:read", opens_site=False)
async def get_inventory(call: Call[OfRow, None]) -> SiteFound:
    """Read one site's addresses, settings, last change and space, whether or not it is live."""
    address = call.actor.namespace.address(call.params.slug)

    async def holding() -> Holding:
        if call.params.brief:
            return await look_at(call.service.records, address)
        found, _ = await take_inventory(call.service.records, address, "", 1)
        return found[0] if found else Holding(address, stored_bytes=0, versions=0)

    return SiteFound(
        site=_row(*await together(holding(), address_book(call, may_be_partial=False)))
    )


@routes.add("GET", "/activity", scope="sites:read", is_safe_without_slug=True)
async def list_activity(call: Call[PageOfEvents, None]) -> Activity:
    """List the changes to all the token's sites. An owner also sees members come and go."""
    actor, members = call.actor, []
    slugs = [actor.site] if actor.site else await actor.namespace.known_slugs()
    if actor.role == "owner":
        changes = await call.service.tokens.changes_to_members(actor.namespace.owner)
        members = [
            ActivityEntry(
                at=marker.created_at, action="member", by=marker.by, slug=None, details=details
            )
            for marker, details in changes
        ]
    return await _activity(call, [*map(actor.namespace.address, slugs)], members)


@routes.add("GET", "/sites/{slug}/activity", scope="sites:read")
async def get_activity(call: Call[PageOfSiteEvents, None]) -> Activity:
    """List who changed a site, and when: publications, deletions, previews and settings."""
    await call.site.require_known()
    return await _activity(call, [call.site.address], [])


async def _activity(
    call: Call[PageOfEvents, None], sites: list[Address], others: list[ActivityEntry]
) -> Activity:
    cursor, page = dict(parse_qsl(call.params.before)), call.params.limit
    events, reached = await read_activity(call.service.records, sites, others, cursor, page)
    return Activity(events=events, next_before=urlencode(reached, safe=":") if reached else None)


def _row(holding: Holding, book: AddressBook) -> InventoryRow:
    address, state = holding.address, holding.state
    live = state.live if state else None
    ledger = state.ledger.current(state.head, time.time()) if state else Ledger()
    status: Literal["live", "deleted", "never published"] = "never published"
    if live or holding.pointer or (state and state.head):
        status = "live" if live or holding.pointer else "deleted"
    return InventoryRow(
        **dict(book.of_site(address, holding.change.record)),
        **address._asdict(),
        status="damaged" if holding.damage else status,
        damaged=holding.damage,
        domains=book.hosts.domains_of(address, book.domains),
        protected=ledger.password is not None,
        revision=state.revision if state else 0,
        updated_at=holding.change.at,
        updated_by=holding.change.by,
        retention=ledger.retention,
        settings_id=ledger.settings_id,
        versions=holding.versions,
        previews=len(ledger.previews),
        digest=live.digest if live else holding.pointer,
        notes=live.notes if live else 0,
        files=live.files if live else 0,
        bytes=live.bytes if live else 0,
        stored_bytes=holding.stored_bytes,
    )
