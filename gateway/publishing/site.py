"""One request's hold on a site: who is asking, and how the site stood when they asked."""

import time
from collections.abc import Callable

from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import Actor
from gateway.publishing.access.quotas import Quota
from gateway.publishing.renders import RenderQueue
from gateway.site.events import Event, EventAction
from gateway.site.keys import LEDGER
from gateway.site.ledger import Ledger, Preview
from gateway.site.records import AnyHead, Head, Kind
from gateway.site.version import Json
from gateway.versions.records import Check
from gateway.versions.site import SiteReader, SiteState
from gateway.versions.version import Version


class OpenSite(SiteReader):
    """A change builds on `seen`, and its commit fails if the head has moved since."""

    def __init__(
        self,
        actor: Actor,
        slug: str,
        seen: SiteState,
        renders: RenderQueue,
        quota: Quota | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(actor.namespace.records, actor.namespace.address(slug))
        if isinstance(seen.head, Head) and seen.head.owner_digest != actor.namespace.owner:
            raise PublishError(Problem.SITE_OWNER_CONFLICT, "Another token owns this site")
        self.actor = actor
        self.namespace = actor.namespace
        self.seen = seen
        self.renders = renders
        self.clock = clock
        self._quota = quota
        self._opened: dict[AnyHead | None, Version] = {}
        self._is_counted = False

    def remember(self, version: Version) -> None:
        """Spares later reads of a version that is open already."""
        self._opened[version.head] = version

    async def open(self, head: AnyHead, state: SiteState | None = None) -> Version:
        if head in self._opened and not (state and state.has_expired(head.revision)):
            return self._opened[head]
        return await super().open(head, state)

    async def live(self) -> Version | None:
        """Opens the version that was live, once."""
        if self.seen.head and self.seen.live:
            self.remember(await self.open(self.seen.head))
        return self._opened.get(self.seen.head)

    async def unnoted_deletion(self) -> int:
        """Returns what `last_deletion` does, with no read if the live version is known as ours."""
        live = self._opened.get(self.seen.head)
        is_ours = live is not None and live.record.kind != "foreign"
        return 0 if is_ours else await self.last_deletion(self.seen.head)

    async def current_ledger(self) -> Ledger:
        """Returns the ledger that was seen, without the previews that have ended."""
        return self.seen.ledger.current(None, self.clock(), await self.unnoted_deletion())

    async def require_known(self) -> None:
        """Refuses a slug that nothing has been done with, which is probably mistyped."""
        if self.seen.head is None and not await self.namespace.has_reserved(self.address.slug):
            raise PublishError(Problem.NOT_FOUND, f"There is no site {self.address.slug!r}")

    async def preview(self, name: str) -> Preview:
        if preview := (await self.current_ledger()).previews.get(name):
            return preview
        raise PublishError(Problem.NOT_FOUND, f"The site has no preview {name!r}, or it has ended")

    async def change_ledger(
        self, edit: Callable[[Ledger], Ledger], check: Check | None = None
    ) -> Ledger:
        """Replaces the ledger, unless the token has been revoked. `edit` must be idempotent."""

        async def edited(ledger: Ledger) -> Ledger:
            return edit(ledger)

        check = check or self.namespace.check_rights
        return await self.records.change(LEDGER(*self.address), Ledger, edited, check)

    def logged(
        self, ledger: Ledger, action: EventAction, details: Json, **members: object
    ) -> Ledger:
        """Returns the ledger with these members, and with an event if they change it."""
        event = Event.of(self.address, action, self.actor.author, self.clock(), details)
        return ledger.changed(LEDGER(*self.address), event, **members)

    async def spend(self, name: str, amount: int = 1) -> None:
        if self._quota:
            await self._quota.spend(name, amount)

    async def count_operation(self, kind: Kind) -> None:
        """Counts a new operation, before its first record, which stays whatever the outcome.

        Deletions are counted apart, so that failed publications cannot keep a site up.
        """
        if not self._is_counted:
            await self.spend("deletes" if kind == "delete" else "operations")
            self._is_counted = True
