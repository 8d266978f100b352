"""Whether one store is an earlier state of another, so that a copy onto it undoes nothing.

A head descends from the one whose receipt it has, and a ledger or the table of domains from the
state that one of its events names. Format 2 recorded no events, so there the clocks have to do.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.concurrency import for_each
from gateway.errors import CommandError, DamagedObject
from gateway.maintenance.gc import Run, due_to_expire
from gateway.site.domains import DomainTable
from gateway.site.events import Logged
from gateway.site.keys import EVENT, HEAD, LEDGER, NAMESPACE, Address
from gateway.site.ledger import Ledger
from gateway.site.records import Head, Pointer
from gateway.site.version import DraftRecord
from gateway.storage.store import Entry
from gateway.versions.direct import StoreRecords
from gateway.versions.records import R
from gateway.versions.site import SiteReader
from signer import Condition

Listing = Mapping[str, Mapping[str, Entry]]  # by area, and then by key

# Nothing removes a key from these areas, so one that only the target has was written there.
_PERMANENT = ("sites", "ns", "ops", "revoked", "delegate", "members", "draft", "event")


@dataclass
class Lineage:
    source: StoreRecords
    target: StoreRecords
    ours: Listing  # of the source
    theirs: Listing
    # For each record of the target that was compared, the condition that it is still so.
    conditions: dict[str, Condition] = field(default_factory=dict)

    async def check(self) -> None:
        """Refuses a target that has any change which the source has not had."""
        for reason in self._own_keys():
            raise _refusal(reason)
        comparisons = {
            "sites": self._head_descends,
            "ledger": self._ledger_descends,
            "domains": self._domains_descend,
            "draft": self._draft_descends,
            "m": self._pointer_descends,
        }

        async def compare(key: str) -> None:
            # Damage in the source is for the copy to name, which then leaves the record as it is.
            with suppress(DamagedObject):
                if not await comparisons[key.partition("/")[0]](key):
                    raise _refusal(f"its {key} has a change that the source lacks")

        await for_each([key for area in comparisons for key in self.theirs[area]], compare)

    def _own_keys(self) -> Iterator[str]:
        ours, theirs = self.ours, self.theirs
        for area in _PERMANENT:
            yield from (f"only it has {key}" for key in sorted(theirs[area].keys() - ours[area]))
        known = {_key8_in(key) for area in ("ns", "s", "m") for key in ours[area]}
        yield from (f"only it has {key}" for key in theirs["m"] if _key8_in(key) not in known)
        # A token's record is copied before its namespace's, so this is no copy that was cut short.
        for key in ours["tok"].keys() - theirs["tok"]:
            if NAMESPACE(_key8_in(key)) in theirs["ns"]:
                yield f"it has deleted the token {key[4:20]}"

    async def _head_descends(self, key: str) -> bool:
        if (address := HEAD.parse(key)) is None:
            return True
        try:
            old, self.conditions[key] = await SiteReader(self.target, Address(*address)).head()
        except DamagedObject as error:
            raise _refusal(str(error)) from None
        site = SiteReader(self.source, Address(*address))
        new, _ = await site.head()
        if not (old and new and old.revision < new.revision):
            return new == old
        return not isinstance(old, Head) or (
            await site.journaled(old.owner_digest, old.operation.id) == old
        )

    async def _ledger_descends(self, key: str) -> bool:
        if (address := LEDGER.parse(key)) is None:
            return True
        old, new = (each or Ledger() for each in await self._both(key, Ledger))
        if lacking := old.expired_revisions() - new.expired_revisions():
            # A backup may be collected before its source is, under the same policy.
            lacking -= {*await due_to_expire(Run(self.source, grace=0), Address(*address), new)}
        if lacking:
            raise _refusal(f"version {min(lacking)} has expired only in its {key}")
        if old.settings_id == Ledger().settings_id and not old.event:
            return True  # Only `gc` or a preview has written it.
        # The clocks alone never make a site public.
        is_safe = bool(new.password or not old.password or old.public_since < new.public_since)
        return await self._is_proven(key, old, new, address) or (
            is_safe and self._seems_earlier(key, old)
        )

    async def _domains_descend(self, key: str) -> bool:
        old, new = (each or DomainTable() for each in await self._both(key, DomainTable))
        return await self._is_proven(key, old, new, ()) or self._seems_earlier(key, old)

    async def _draft_descends(self, key: str) -> bool:
        old, new = await self._both(key, DraftRecord)
        return not (old and new) or old.updated_at <= new.updated_at

    async def _pointer_descends(self, key: str) -> bool:
        if key not in self.ours["m"]:
            return True  # The source has deleted it.
        old, new = await self._both(key, Pointer)
        return old == new or self._was_written_first(key)

    async def _both(self, key: str, model: type[R]) -> tuple[R | None, R | None]:
        """Returns the target's record and the source's."""
        try:
            old, self.conditions[key] = await self.target.read_versioned(key, model)
        except DamagedObject as error:
            raise _refusal(str(error)) from None
        return old, await self.source.read(key, model)

    async def _is_proven(self, key: str, old: Logged, new: Logged, site: tuple[str, ...]) -> bool:
        """Whether the source is in the target's state, or an event says that it has been."""
        state = old.fingerprint(key)
        if state in (new.fingerprint(key), new.event and new.event.before):
            return True
        events = await self.source.keys(EVENT.prefix(*site))
        return any(each.endswith(f"-{state}.json") for each in events)

    def _seems_earlier(self, key: str, old: Logged) -> bool:
        """Whether a record from before events is the older one, in a store that began as a copy.

        Its time alone would not do, since `gc` rewrites a backup's ledgers too.
        """
        namespaces = self.theirs["ns"].values()
        are_copies = [self.ours["ns"][it.key].written_at < it.written_at for it in namespaces]
        return (
            not old.event and any(are_copies) and all(are_copies) and self._was_written_first(key)
        )

    def _was_written_first(self, key: str) -> bool:
        ours, theirs = (each[key.partition("/")[0]].get(key) for each in (self.ours, self.theirs))
        return bool(ours and theirs and theirs.written_at <= ours.written_at)


def _key8_in(key: str) -> str:
    return key.split("/")[1][:8]


def _refusal(reason: str) -> CommandError:
    return CommandError(
        f"the target has a history of its own, so nothing was copied: {reason}. "
        "Copy to a new folder, or to an empty bucket or prefix"
    )
