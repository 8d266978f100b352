"""What an owner decides about a site apart from its files: its password, and what is kept.

A change may name the `settings_id` that its author had `reviewed`, so that it undoes no later one.
"""

import base64
from collections.abc import Sequence

from gateway.concurrency import in_thread
from gateway.errors import BackendError, Problem, PublishError
from gateway.publishing.namespace import Namespace
from gateway.publishing.site import OpenSite
from gateway.site.collection import Order, Proposal, Purge, Report
from gateway.site.events import EventAction
from gateway.site.ledger import Ledger, Retention
from gateway.site.password import PasswordHash
from gateway.site.version import Json


async def protect(site: OpenSite, password: str, reviewed: str | None = None) -> None:
    """Sets the password. The site need not exist yet, so that it is never public.

    A Worker knows nothing of passwords, so no site has one in the `worker` layout. The layout is
    read again after the ledger is written, and `layout worker` reads the ledgers again after it has
    written the layout, so at least one of the two sees the other.
    """
    await _refuse_worker_layout(site)
    await site.spend("passwords")
    await site.namespace.reserve(site.address.slug)
    earlier = site.seen.ledger.password
    if earlier is not None and await in_thread(earlier.matches, password):
        return
    await _store_password(site, await in_thread(PasswordHash.of, password), reviewed)
    try:
        await _refuse_worker_layout(site)
    except PublishError:
        await _store_password(site, earlier, None)
        raise


async def unprotect(site: OpenSite, reviewed: str | None = None) -> None:
    if site.seen.ledger.password:
        # Files that earlier versions had were private, so they are not kept for open tabs.
        await _store_password(site, None, reviewed, public_since=site.seen.revision)
    elif site.seen.head is None:
        raise PublishError(Problem.NOT_FOUND, f"There is no site {site.address.slug!r}")


async def set_policy(site: OpenSite, policy: Retention, reviewed: str | None = None) -> None:
    """Replaces the retention policy. The site need not exist yet."""
    await site.spend("collections")
    await site.namespace.reserve(site.address.slug)
    stored = policy if policy.last or policy.days else None
    await _store(site, "retention", dict(policy), reviewed, retention=stored)


async def expiring_under(site: OpenSite, policy: Retention) -> list[int]:
    """Returns the versions that a policy does not keep, also those that still have a grace."""
    await site.spend("collections")
    order = Order(dry_run=True, grace=0, proposal=Proposal(slug=site.address.slug, policy=policy))
    if (report := await collect(site.namespace, order)).problems:
        raise BackendError(report.problems[0])
    return report.expiring


async def purge(
    site: OpenSite, names: Sequence[str], needle: bytes | None, dry_run: bool
) -> Report:
    """Erases the named versions, or all that has the needle. Repeating a purge finishes it."""
    await site.require_known()
    revisions = [(await site.find(site.seen, name)).number for name in names]
    if site.seen.revision in revisions:
        raise _is_live(f"Version {site.seen.revision} is live")
    await site.spend("collections")
    containing = base64.b64encode(needle).decode() if needle else None
    wanted = Purge(
        slug=site.address.slug, revisions=revisions, containing=containing, by=site.actor.author
    )
    report = await collect(site.namespace, Order(dry_run=dry_run, purge=wanted))
    for holder in report.found:
        if holder.is_live:
            raise _is_live(f"The live {holder.name} has those bytes, in {', '.join(holder.paths)}")
    return report


async def collect(namespace: Namespace, order: Order) -> Report:
    await namespace.check_rights()
    return await namespace.records.collect(namespace.key8, order)


async def _store_password(
    site: OpenSite, password: PasswordHash | None, reviewed: str | None, **more: int
) -> None:
    await _store(
        site, "protect", {"protected": bool(password)}, reviewed, password=password, **more
    )


async def _store(
    site: OpenSite, action: EventAction, details: Json, reviewed: str | None, **settings: object
) -> None:
    def edit(ledger: Ledger) -> Ledger:
        new = site.logged(ledger, action, details, **settings)
        if new != ledger and reviewed not in (None, ledger.settings_id):
            message = "The site's password or retention has been changed meanwhile: look once more"
            raise PublishError(Problem.SETTINGS_CHANGED, message)
        return new

    await site.change_ledger(edit)


async def _refuse_worker_layout(site: OpenSite) -> None:
    if await site.records.layout() == "worker":
        raise PublishError(
            Problem.WORKER_LAYOUT,
            "The store has the worker layout, and a Worker would serve the site without a "
            "password. If none does, the operator can run `sitegate layout packed`",
        )


def _is_live(reason: str) -> PublishError:
    return PublishError(
        Problem.VERSION_LIVE, f"{reason}: first publish another, roll back or delete"
    )
