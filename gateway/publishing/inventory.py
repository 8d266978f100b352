"""Which sites there are, and the space that each occupies.

Space is what the store lists, so it counts all that `gc` has yet to remove, and reads no pack.
"""

from collections import Counter
from contextlib import aclosing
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
    artifact_prefix,
)
from gateway.versions.site import Change, SiteReader, SiteState

_HEADS_AT_ONCE = 32
_LAST = "\U0010fffd"  # sorts after any real name


@dataclass
class Holding:
    """What is known of one site."""

    address: Address
    stored_bytes: int
    state: SiteState | None = None
    change: Change = field(default_factory=Change)  # that made its head
    pointer: str | None = None  # the artifact that a legacy pointer names
    versions: int = 0  # that have not expired
    damage: str | None = None


async def take_inventory(
    records: SignedRecords, scope: Sites, after: str, limit: int
) -> tuple[list[Holding], str | None]:
    """Returns about `limit` sites, in whole namespaces, and the last `key8` if more may follow."""
    start, first, more = "/".join(scope), after and after + _LAST, None
    if not scope:
        heads = await records.keys(HEAD.prefix(), limit, HEAD.prefix() + first)
        more = heads[-1].split("/")[1] if len(heads) == limit else None
    last = (more or "") + _LAST

    templates = (HEAD, POINTER, LEDGER, PACK, INDEX)
    areas = (each.prefix() for each in templates)
    listings, flat = await together(
        for_each(areas, lambda area: records.sizes(area + start, area + first, area + last)),
        _with_flat_files(records, start[:8], first, last),
    )
    sizes = Counter[Address]()
    for template, listing in zip(templates, listings, strict=True):
        for key, size in listing.items():
            if (fields := template.parse(key)) and fields[: len(scope)] == scope:
                sizes[Address(*fields[:2])] += size if template in (PACK, INDEX) else 0

    async def look_at(address: Address) -> Holding:
        holding = Holding(address, sizes[address])
        try:
            await _fill(holding, SiteReader(records, address), records, address.key8 in flat)
        except DamagedObject as error:
            holding.damage = str(error)
        return holding

    return await for_each(sorted(sizes), look_at), more


async def _with_flat_files(records: SignedRecords, start: str, first: str, last: str) -> set[str]:
    """Returns the namespaces in a range that have flat artifacts, with one request for each."""
    area, found = ARTIFACT_FILE.prefix(), set[str]()
    while (keys := await records.keys(area + start, 1, area + first)) and keys[0] < area + last:
        found.add(key8 := keys[0].split("/")[1])
        first = key8 + _LAST
    return found


async def _fill(holding: Holding, site: SiteReader, records: SignedRecords, is_flat: bool) -> None:
    holding.state = state = await site.state()
    flat: dict[str, int | None] = {}  # each artifact that it may have, with its size if known
    if state.head is None:
        holding.pointer = await site.pointer()
        flat = {holding.pointer: None} if holding.pointer else {}
    else:
        holding.change = await site.change(state.head)
        holding.versions, flat = await _versions(site, state, is_flat)

    async def size_of(digest: str) -> int:
        prefix = artifact_prefix(site.address.key8, digest)
        if (size := flat[digest]) is not None:
            return size if await records.keys(prefix, 1) else 0
        return sum((await records.sizes(prefix)).values())

    holding.stored_bytes += sum(await for_each(flat, size_of))


async def _versions(
    site: SiteReader, state: SiteState, is_flat: bool
) -> tuple[int, dict[str, int | None]]:
    """Counts the kept versions, and finds the flat artifacts that any version needed.

    With no flat files, each revision since the last deletion is a version, and none is read.
    """
    assert state.head
    ledger = state.ledger.current(state.head, 0)
    before_expired = ledger.expired[0].first - 1 if ledger.expired else 0  # may precede a v1 head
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
