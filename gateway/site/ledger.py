"""The ledger: what may change about a site without a new head. It is replaced by compare-and-swap.

It is also where writers and collectors meet, so that no timing makes a kept version lose a file:

1. A pack's name holds the epoch in which it was asked for, so a collected name is never used again.
2. A writer stores its index. Then it reads the ledger, and stops unless `admits` holds.
3. A collector expires versions and advances the cut-off. Then it reads the head, and then the
   indexes. It removes only what is from before the cut-off, and in no index that it keeps.

So either the collector sees the writer's index, or the writer sees the collector's mark.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from gateway.site.records import V1, Digest, Moment, Record

MAX_LEDGER_BYTES = 2**20

Base = int | str  # A version is named by its revision, and a preview by the id of its index.


class Revisions(NamedTuple):
    first: int
    last: int


class Retention(Record):
    """A version stays if either rule keeps it."""

    last: Annotated[int, Field(ge=1)] | None = None
    days: Annotated[int, Field(ge=1)] | None = None


class Preview(Record):
    index_id: Digest
    expires_at: Moment


class Ledger(Record):
    """A site that has none stored has this one, with every default."""

    v: V1 = 1
    epoch: int = 0
    epoch_started: float = 0
    cutoff: int = 0
    retention: Retention | None = None  # Without a policy, every version stays.
    expired: Sequence[Revisions] = ()
    previews: Mapping[str, Preview] = {}

    def has_expired(self, revision: int) -> bool:
        return any(first <= revision <= last for first, last in self.expired)

    def keeps(self, base: Base) -> bool:
        if isinstance(base, int):
            return not self.has_expired(base)
        return any(preview.index_id == base for preview in self.previews.values())

    def admits(self, epoch: int, bases: Iterable[Base]) -> bool:
        """Whether a writer still has all that it packed since `epoch` and took from `bases`."""
        return epoch >= self.cutoff and all(map(self.keeps, bases))

    def count_expired(self) -> int:
        return sum(last - first + 1 for first, last in self.expired)

    def expiring(self, revisions: Iterable[int]) -> "Ledger":
        merged: list[Revisions] = []
        for first, last in sorted([*self.expired, *(Revisions(each, each) for each in revisions)]):
            if merged and first <= merged[-1].last + 1:
                merged[-1] = Revisions(merged[-1].first, max(last, merged[-1].last))
            else:
                merged.append(Revisions(first, last))
        return self if merged == list(self.expired) else self.model_copy(update={"expired": merged})

    def advanced(self, now: float, grace: float) -> "Ledger":
        """Once an epoch is as old as the grace, so is every pack from the epochs before it."""
        if grace and now - self.epoch_started < grace:
            return self
        cutoff = self.epoch if grace else self.epoch + 1
        changes = {"epoch": self.epoch + 1, "epoch_started": now, "cutoff": cutoff}
        return self.model_copy(update=changes)

    @classmethod
    def decode(cls, body: bytes) -> "Ledger":
        return cls.model_validate_json(body, by_name=False)


class Layout(Record):
    """Who serves the store. With `worker`, each version is also written flat."""

    v: V1 = 1
    layout: Literal["packed", "worker"] = "packed"
