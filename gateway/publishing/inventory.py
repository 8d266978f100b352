"""Which sites there are, and the space that each occupies.

Space is what the store lists, so it counts all that `gc` has yet to remove, and reads no pack.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field

from gateway.concurrency import for_each, together
from gateway.errors import DamagedObject
from gateway.publishing.signed import SignedRecords
from gateway.site.keys import (
    ARTIFACT_FILE,
    HEAD,
    INDEX,
    LEDGER,
    PACK,
    POINTER,
    Address,
    Sites,
    Template,
    artifact_prefix,
)
from gateway.site.records import Head
from gateway.versions.site import HeadChange, SiteReader, SiteState

_HEADS_AT_ONCE = 32
_LAST = "\U0010fffd"  # sorts after any real name


@dataclass
class Holding:
    """What is known of one site."""

    address: Address
    stored_bytes: int | None = None
    state: SiteState | None = None
    change: HeadChange = field(default_factory=HeadChange)  # that made its head
    pointer: str | None = None  # the artifact that a legacy pointer names
    versions: int | None = None  # that have not expired
    damage: str | None = None

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedObject as error:
            self.damage = str(error)


async def take_inventory(
    records: SignedRecords, scope: Sites, after: str, limit: int
) -> tuple[list[Holding], str | None]:
    """Returns about `limit` sites, in whole namespaces, and the last `key8` if more may follow."""
    first, more = after and after + _LAST, None
    if not scope:
        heads = await records.keys(HEAD.prefix(), limit, HEAD.prefix() + first)
        more = heads[-1].split("/")[1] if len(heads) == limit else None
    last = (more or "") + _LAST

    async def listing_of(template: Template) -> dict[str, int]:
        area = template.prefix()
        return await records.sizes(template.prefix(*scope), area + first, area + last)

    templates = (HEAD, POINTER, LEDGER, PACK, INDEX)
    listings, flat = await together(
        for_each(templates, listing_of), _with_flat_files(records, "".join(scope[:1]), first, last)
    )
    sizes = Counter[Address]()
    for template, listing in zip(templates, listings, strict=True):
        for key, size in listing.items():
            if (fields := template.parse(key)) and fields[: len(scope)] == scope:
                sizes[Address(*fields[:2])] += size if template in (PACK, INDEX) else 0

    async def measured(address: Address) -> Holding:
        holding = await look_at(records, address)
        holding.stored_bytes, holding.versions = sizes[address], 0
        if not holding.damage:
            with holding.noting_damage():
                holding.stored_bytes += await _measure(holding, records, address.key8 in flat)
        return holding

    return await for_each(sorted(sizes), measured), more


async def look_at(records: SignedRecords, address: Address) -> Holding:
    """Returns all that three reads tell of a site, which is neither its space nor its versions."""
    holding, site = Holding(address), SiteReader(records, address)
    with holding.noting_damage():
        holding.state = await site.state()
        if holding.state.head:
            holding.change = await site.change(holding.state.head)
        else:
            holding.pointer = await site.pointer()
    return holding


async def _with_flat_files(records: SignedRecords, start: str, first: str, last: str) -> set[str]:
    """Returns the namespaces in a range that have flat artifacts, with one request for each."""
    area, found = ARTIFACT_FILE.prefix(), set[str]()
    while (keys := await records.keys(area + start, 1, area + first)) and keys[0] < area + last:
        found.add(key8 := keys[0].split("/")[1])
        first = key8 + _LAST
    return found


async def _measure(holding: Holding, records: SignedRecords, is_flat: bool) -> int:
    """Counts a site's versions, and returns the size of its flat artifacts."""
    site = SiteReader(records, holding.address)
    # Each artifact that it may have, with its size if known.
    flat: dict[str, int | None] = {holding.pointer: None} if holding.pointer else {}
    if holding.state and holding.state.head:
        holding.versions, flat = await _versions(site, holding.state, is_flat)

    async def size_of(digest: str) -> int:
        prefix = artifact_prefix(site.address.key8, digest)
        if (size := flat[digest]) is not None:
            return size if await records.keys(prefix, 1) else 0
        return sum((await records.sizes(prefix)).values())

    return sum(await for_each(flat, size_of))


async def _versions(
    site: SiteReader, state: SiteState, is_flat: bool
) -> tuple[int, dict[str, int | None]]:
    """Counts the kept versions, and finds the flat artifacts that any version needed.

    With no flat files, each revision since the last deletion is a version, and none is read.
    """
    assert state.head
    ledger = state.ledger.current(state.head, 0)
    before_expired = ledger.expired[0].first - 1 if ledger.expired else 0
    # Those revisions are versions, unless the history starts later, at a v1 head.
    if before_expired and isinstance(state.head, Head):
        before_expired = 0 if await site.replaced(state.head.owner_digest, 1) else before_expired
    start = state.revision if is_flat else max(ledger.last_deletion, before_expired)
    heads = []
    if start:
        async with aclosing(site.history(state.head, start, _HEADS_AT_ONCE)) as history:
            heads = [head async for head in history if head.site]
    revisions = (*(head.revision for head in heads), *range(start + 1, state.revision + 1))

    flat: dict[str, int | None] = {}
    if is_flat:
        for version in await for_each(heads, site.unopened):
            flat.update((each, flat.get(each)) for each in version.needs().artifacts)
            flat[version.digest] = version.site.bytes
    return sum(not state.has_expired(each) for each in revisions), flat
