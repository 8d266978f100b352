"""The ledger: what may change about a site without a new head. It is replaced by compare-and-swap.

It is also where writers and collectors meet, so that no timing makes a kept version lose a file:

1. A pack's name holds the epoch in which it was asked for, so a collected name is never used again.
2. A writer stores its index. Then it reads the ledger, and stops unless `admits` holds.
3. A collector expires versions and advances the cut-off. Then it reads the head, and then the
   indexes. It removes only what is from before the cut-off, and in no index that it keeps.

So either the collector sees the writer's index, or the writer sees the collector's mark.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from gateway.site.events import Logged
from gateway.site.keys import PREVIEW_NAME
from gateway.site.password import PasswordHash
from gateway.site.records import V1, AnyHead, Digest, Moment, Record, timestamp
from gateway.site.version import Base, LinkBase, Provenance

MAX_PREVIEWS = 200
PREVIEW_SECONDS = 30 * 86_400
DNS_LABEL = "[0-9a-f]{32}"

PreviewName = Annotated[str, Field(pattern=f"^{PREVIEW_NAME}$")]
LayoutName = Literal["packed", "worker"]


class Revisions(NamedTuple):
    first: int
    last: int


class Retention(Record):
    """A version stays if either rule keeps it."""

    last: Annotated[int, Field(ge=1)] | None = None
    days: Annotated[int, Field(ge=1)] | None = None


class Preview(Record):
    """A named preview. Only one that `Ledger.current` leaves may be shown."""

    index_id: Digest
    dns_label: Annotated[str, Field(pattern=f"^{DNS_LABEL}$")]  # random, and kept by updates
    revision: int  # the head's revision when the preview was made, or 0
    updated_at: Moment
    expires_at: Moment
    files: int
    bytes: int
    label: str | None = None
    provenance: Provenance = Provenance()
    link_base: LinkBase | None = None


class Ledger(Logged):
    """A site that has none stored has this one, with every default."""

    size_limit: ClassVar = 2**20
    settings: ClassVar = {"retention", "password", "public_since"}

    v: V1 = 1
    epoch: int = 0
    epoch_started: float = 0
    cutoff: int = 0
    retention: Retention | None = None  # without a policy, every version stays
    expired: Sequence[Revisions] = ()
    password: PasswordHash | None = None  # outlasts a deletion of the site
    public_since: int = 0  # the revision at which a password was last removed
    previews: Mapping[str, Preview] = {}
    last_deletion: int = 0  # the revision of the latest tombstone that has been noted
    latest_date: int = 0  # of a replaced version that a wrong clock dated after its successor

    def current(self, head: AnyHead | None, now: float, deletion: int = 0) -> "Ledger":
        """Returns the ledger without the previews that have run out, or that a deletion has ended.

        A deletion is noted here only after its commit, and another API server's not at all.
        Until then the head tells of it, or else the caller, as `deletion`.
        """
        deletion = max(deletion, self.last_deletion, head.revision if head and not head.site else 0)
        moment = timestamp(now)
        previews = {
            name: preview
            for name, preview in self.previews.items()
            if preview.revision >= deletion and moment < preview.expires_at
        }
        return self.model_copy(update={"previews": previews, "last_deletion": deletion})

    def has_expired(self, revision: int) -> bool:
        return any(first <= revision <= last for first, last in self.expired)

    def keeps(self, base: Base) -> bool:
        if isinstance(base, int):
            return not self.has_expired(base)
        return any(preview.index_id == base for preview in self.previews.values())

    def admits(self, epoch: int, bases: Iterable[Base]) -> bool:
        """Whether a writer still has all that it packed since `epoch` and took from `bases`."""
        return epoch >= self.cutoff and all(map(self.keeps, bases))

    def expired_revisions(self) -> set[int]:
        return {each for first, last in self.expired for each in range(first, last + 1)}

    def expiring(self, revisions: Iterable[int]) -> "Ledger":
        merged: list[Revisions] = []
        for first, last in sorted([*self.expired, *(Revisions(each, each) for each in revisions)]):
            if merged and first <= merged[-1].last + 1:
                merged[-1] = Revisions(merged[-1].first, max(last, merged[-1].last))
            else:
                merged.append(Revisions(first, last))
        return self if merged == list(self.expired) else self.model_copy(update={"expired": merged})

    def advanced(self, now: float, grace: float) -> "Ledger":
        """Starts a new epoch, if the present one is as old as the grace.

        Every pack from the epochs before it is then as old too.
        """
        if grace and now - self.epoch_started < grace:
            return self
        cutoff = self.epoch if grace else self.epoch + 1
        changes = {"epoch": self.epoch + 1, "epoch_started": now, "cutoff": cutoff}
        return self.model_copy(update=changes)


class LayoutRecord(Record):
    """Who serves the store. With `worker`, each version is also written flat."""

    v: V1 = 1
    layout: LayoutName = "packed"
