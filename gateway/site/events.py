"""Changes that move no head, such as a new password, and the records that remember them.

Such a record holds the event of its own latest change, so the two are written together or not at
all. Whoever makes the next change first files that event under `event/`, as a head is kept as a
receipt. Each event names the state that it replaced, so the events also prove which of two states
came first.
"""

import hashlib
from collections.abc import Set
from typing import Any, ClassVar, Literal, Self

from gateway.site.keys import EVENT, Address
from gateway.site.records import V1, Key8, Moment, Record, Slug, TupleRecord, timestamp

EventAction = Literal["preview", "protect", "domain", "retention", "purge"]

_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def countdown(moment: str) -> str:
    """Returns a name for a moment that sorts before those of earlier ones, as a listing needs."""
    return moment.translate(_COMPLEMENT)


class Author(Record):
    id: str | None  # the token's id; the operator has none
    label: str | None


class Event(Record):
    size_limit: ClassVar = 2**20  # A purge lists every version that it erased.

    v: V1 = 1
    key8: Key8
    slug: Slug
    at: Moment
    action: EventAction
    by: Author | None
    details: dict[str, str | int | bool | list[int] | list[str] | None]
    before: str = ""  # the fingerprint of the state that it replaced

    @classmethod
    def of(
        cls, site: Address, action: EventAction, by: Author | None, now: float, details: Any
    ) -> Self:
        return cls(**site._asdict(), at=timestamp(now), action=action, by=by, details=details)

    @property
    def key(self) -> str:
        return EVENT(self.key8, self.slug, countdown(self.at), self.before)


class Logged(TupleRecord):
    """A record that users change. Its other members are bookkeeping, and change with no event."""

    settings: ClassVar[Set[str]]

    event: Event | None = None

    @property
    def settings_id(self) -> str:
        """Names the settings alone. A password's salt keeps this from telling anything of it."""
        return hashlib.sha256(self.model_dump_json(include={*self.settings}).encode()).hexdigest()

    def fingerprint(self, key: str) -> str:
        """Names the state of the record at `key`. Until its first event, its settings do that."""
        state = self.model_dump_json(include={"event"} if self.event else {*self.settings})
        return hashlib.sha256(f"{key} {state}".encode()).hexdigest()[:32]

    def changed(self, key: str, event: Event, **members: object) -> Self:
        """Returns the record with these members and the event, or as it is if it has them."""
        if (new := self.model_copy(update=members)) == self:
            return self
        logged = event.model_copy(update={"before": self.fingerprint(key)})
        return new.model_copy(update={"event": logged})
