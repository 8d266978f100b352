"""Whether one store is an earlier state of another, so that a copy onto it undoes nothing.

A head descends from the one whose receipt it has, and a ledger or the table of domains from the
state that one of its events names.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from gateway.concurrency import for_each
from gateway.errors import CommandError, DamagedObject
from gateway.site.domains import DomainTable
from gateway.site.events import Logged
from gateway.site.keys import DOMAINS, EVENT, LEDGER, NAMESPACE, site_decided_by
from gateway.site.ledger import Ledger
from gateway.site.records import AnyHead, Head, Pointer, Record
from gateway.site.version import DraftRecord
from gateway.storage.store import Entry
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from signer import Condition

R = TypeVar("R", bound=Record)
Listing = Mapping[str, Mapping[str, Entry]]  # by area, and then by key

# Nothing removes a key from these areas, so one that only the target has was written there.
_PERMANENT = ("sites", "ns", "ops", "revoked", "delegate", "members", "draft", "event")
_MODELS: Mapping[str, type[Record]] = {
    "ledger": Ledger,
    "domains": DomainTable,
    "draft": DraftRecord,
    "m": Pointer,
}


async def check_lineage(
    source: StoreRecords, ours: Listing, target: StoreRecords, theirs: Listing
) -> dict[str, Condition]:
    """Refuses a target that has any change which the source has not had.

    Returns, for each record that was compared, the condition that it is still so.
    """
    for reason in _own_keys(ours, theirs):
        raise _refusal(reason)
    conditions = {}

    async def read(key: str, model: type[R]) -> R | None:
        record, conditions[key] = await target.read_versioned(key, model)
        return record

    async def compare(key: str) -> None:
        old: Record | None
        try:
            if (address := site_decided_by(key)) and key == address.head_key:
                old, conditions[key] = await SiteReader(target, address).head()
            else:
                old = await read(key, _MODELS[key.partition("/")[0]])
        except DamagedObject as error:
            raise _refusal(str(error)) from None
        # Damage in the source is for the copy to name, which then leaves the record as it is.
        with suppress(DamagedObject):
            if old and (reason := await _own_change(source, key, old, ours, theirs)):
                raise _refusal(reason)

    keys = [key for area in _MODELS for key in theirs[area] if area != "m" or key in ours[area]]
    await for_each(keys + [key for key in theirs["sites"] if site_decided_by(key)], compare)
    return conditions


def _own_keys(ours: Listing, theirs: Listing) -> Iterator[str]:
    for area in _PERMANENT:
        yield from (f"only it has {key}" for key in sorted(theirs[area].keys() - ours[area].keys()))
    known = {_key8_in(key) for area in ("ns", "s", "m") for key in ours[area]}
    yield from (f"only it has {key}" for key in theirs["m"] if _key8_in(key) not in known)
    # A token's record is copied before its namespace's, so this is no copy that was cut short.
    for key in ours["tok"].keys() - theirs["tok"].keys():
        if NAMESPACE(_key8_in(key)) in theirs["ns"]:
            yield f"it has deleted the token {key[4:20]}"


async def _own_change(
    source: StoreRecords, key: str, old: Record, ours: Listing, theirs: Listing
) -> str | None:
    """Says how a record of the target is not an earlier state of the source's, if it is not."""
    if isinstance(old, AnyHead):
        return None if await _head_descends(source, key, old) else f"its {key} has other revisions"
    new = await source.read(key, type(old))
    if isinstance(old, Logged):
        new = new or type(old)()
        assert isinstance(new, Logged)
        if lacking := _expired_in(old) - _expired_in(new):
            return f"version {min(lacking)} has expired only in its {key}"
        is_earlier = await _state_descends(source, key, old, new)
    elif isinstance(old, DraftRecord) and isinstance(new, DraftRecord):
        is_earlier = old.updated_at <= new.updated_at
    else:  # A pointer has no history, so the stores' clocks have to do.
        is_earlier = old == new or theirs["m"][key].written_at <= ours["m"][key].written_at
    return None if is_earlier else f"its {key} has a change that the source lacks"


async def _head_descends(source: StoreRecords, key: str, old: AnyHead) -> bool:
    address = site_decided_by(key)
    assert address
    site = SiteReader(source, address)
    new, _ = await site.head()
    if new is None or new.revision <= old.revision:
        return new == old
    return (
        not isinstance(old, Head) or await site.journaled(old.owner_digest, old.operation.id) == old
    )


async def _state_descends(source: StoreRecords, key: str, old: Logged, new: Logged) -> bool:
    state = old.fingerprint(key)
    if state in (
        type(old)().fingerprint(key),
        new.fingerprint(key),
        new.event and new.event.before,
    ):
        return True
    events = await source.keys(EVENT.prefix(*() if key == DOMAINS else LEDGER.parse(key) or ()))
    return any(each.endswith(f"-{state}.json") for each in events)


def _expired_in(record: Logged) -> set[int]:
    return record.expired_revisions() if isinstance(record, Ledger) else set()


def _key8_in(key: str) -> str:
    return key.split("/")[1][:8]


def _refusal(reason: str) -> CommandError:
    return CommandError(
        f"the target has a history of its own, so nothing was copied: {reason}. "
        "Copy to a new folder, or to an empty bucket or prefix"
    )
