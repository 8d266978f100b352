"""What an owner decides about a site apart from its files: its password, and what is kept."""

import base64
from collections.abc import Sequence

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.namespace import Namespace
from gateway.publishing.site import Site
from gateway.site.collection import Order, Purge, Report
from gateway.site.ledger import Retention
from gateway.site.password import PasswordHash


async def protect(site: Site, password: str) -> None:
    """Sets the password. The site need not exist yet, so that it is never public.

    A Worker knows nothing of passwords, so no site has one in the `worker` layout. The layout is
    read again after the ledger is written, and `layout worker` reads the ledgers again after it has
    written the layout, so at least one of the two sees the other.
    """
    await _refuse_worker_layout(site)
    await site.spend("passwords")
    await site.namespace.reserve(site.address.slug)
    earlier = site.seen.ledger.password
    is_repeat = await in_thread(earlier.matches, password) if earlier else False
    if is_repeat:
        return
    await _store_password(site, await in_thread(PasswordHash.of, password))
    try:
        await _refuse_worker_layout(site)
    except PublishError:
        await _store_password(site, earlier)
        raise


async def unprotect(site: Site) -> None:
    if site.seen.ledger.password:
        # Files that earlier versions had were private, so they are not kept for open tabs.
        await _store_password(site, None, public_since=site.seen.revision)
    elif site.seen.head is None:
        raise PublishError(Problem.NOT_FOUND, f"There is no site {site.address.slug!r}")


async def set_policy(site: Site, policy: Retention | None) -> None:
    """Replaces the retention policy. The site need not exist yet."""
    await site.spend("collections")
    await site.namespace.reserve(site.address.slug)
    event = site.event("retention", **dict(policy or Retention()))
    await site.change_ledger(lambda ledger: site.logged(ledger, event, retention=policy))


async def purge(site: Site, names: Sequence[str], needle: bytes | None, dry_run: bool) -> Report:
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


async def _store_password(site: Site, password: PasswordHash | None, **more: int) -> None:
    event = site.event("protect", protected=password is not None)
    await site.change_ledger(lambda ledger: site.logged(ledger, event, password=password, **more))


async def _refuse_worker_layout(site: Site) -> None:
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
