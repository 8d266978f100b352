"""Whether every head parses, and every live version is whole. It writes nothing."""

from typing import NamedTuple

from gateway.concurrency import Progress, silently
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.indexes import read_index
from gateway.maintenance.inventory import keys_under
from gateway.maintenance.layout import read_layout
from gateway.maintenance.site_history import index_id_of, read_ledger
from gateway.maintenance.verify import Verdict, judge_artifact, verify_packed
from gateway.site.keys import HEAD, INDEX, PACK, POINTER, Address, site_decided_by
from gateway.site.records import parse_head, parse_pointer
from gateway.storage.store import Store
from signer import Refusal
from signer.keys import AREAS

_TRIES = 3


class Finding(NamedTuple):
    key: str  # This is the key of the head or of the legacy pointer.
    verdict: Verdict
    reason: str = ""


async def count_objects(store: Store) -> dict[str, int]:
    """Areas that have no objects are left out."""
    counts = {area: len(await keys_under(store, f"{area}/")) for area in AREAS}
    return {area: count for area, count in counts.items() if count}


async def check_sites(store: Store, progress: Progress = silently) -> list[Finding]:
    heads = await keys_under(store, HEAD.prefix())
    headed = set(map(site_decided_by, heads)) | {None}
    pointers = [
        key
        for key in await keys_under(store, POINTER.prefix())
        if site_decided_by(key) not in headed
    ]
    advance, findings = progress("Sites", len(heads) + len(pointers)), []
    for key in heads + pointers:
        try:
            findings.append(Finding(key, *await _judge_site(store, key)))
        except DamagedObject as error:
            findings.append(Finding(key, Verdict.DAMAGED, str(error)))
        except BackendError as error:
            findings.append(Finding(key, Verdict.UNREADABLE, str(error)))
        advance(1)
    return findings


async def _judge_site(store: Store, key: str) -> tuple[Verdict, str]:
    """A version that is replaced during the check may be collected too, and that is no damage."""
    if (address := site_decided_by(key)) is None:
        return Verdict.DAMAGED, "this key is no site's head"
    judged, reason = None, ""
    for _ in range(_TRIES):
        if (stored := await store.read(key)) is None:
            return Verdict.DELETED, ""
        if stored.info.identity == judged:
            return Verdict.DAMAGED, reason
        judged = stored.info.identity
        try:
            verdict, reason = await _judge_record(store, address, key, await stored.body())
            if verdict is not Verdict.DAMAGED:
                return verdict, reason
        except Refusal as invalid:
            reason = invalid.code.text
        except DamagedObject as error:
            reason = str(error)
    return Verdict.UNREADABLE, "it keeps changing"


async def _judge_record(
    store: Store, address: Address, key: str, body: bytes
) -> tuple[Verdict, str]:
    if key == address.pointer_key:
        return await judge_artifact(store, address.key8, parse_pointer(body), None)
    head = parse_head(body, address)
    await read_ledger(store, address)  # An invalid ledger stops publications and collections.
    if head.site is None:
        return Verdict.DELETED, ""
    index_id = index_id_of(head)
    if index := await read_index(store, address, index_id):
        await verify_packed(store, head.site, index)
        if await read_layout(store) == "packed":
            return Verdict.WHOLE, ""
    verdict, reason = await judge_artifact(store, address.key8, head.site.digest, head)
    if index and verdict is Verdict.DAMAGED:
        reason += ". Its packs are whole: `sitegate layout worker` writes missing files again"
    elif index_id and verdict is Verdict.DAMAGED and await store.keys(PACK.prefix(*address), 1):
        # Only its index says that a version is packed, so one that has lost it looks flat.
        key = INDEX(*address, index_id)
        reason = f"its index {key} is missing, and it is no whole flat version either: {reason}"
    return verdict, reason
