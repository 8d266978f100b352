"""Setting a site's retention policy, and asking the gateway to collect or to purge.

No signature may delete a version's files, so the removing is done behind the proxy.
"""

from collections.abc import Sequence

from gateway.concurrency import retry_while_busy
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Versions
from gateway.publishing.namespace import Namespace
from gateway.site.collection import Order, Purge, Report
from gateway.site.ledger import Retention


async def read_policy(site: Site) -> Retention | None:
    await _require_head(site)
    return (await site.ledger()).retention


async def set_policy(site: Site, policy: Retention | None) -> None:
    await _require_head(site)
    await site.spend("collections")
    await site.change_ledger(lambda ledger: ledger.model_copy(update={"retention": policy}))


async def purge(site: Site, names: Sequence[str], *, dry_run: bool) -> Report:
    """Each name is a version's id or number. Repeating a purge finishes it."""
    state, revisions = await site.state(), []
    for name in names:
        if (version := await Versions(site).find(state, name)) is None:
            raise PublishError(Problem.NOT_FOUND, f"The site has no version {name!r}")
        if version.number >= state.revision:
            raise PublishError(
                Problem.VERSION_LIVE,
                f"Version {version.number} is live: first publish another, roll back or delete",
            )
        revisions.append(version.number)
    await site.spend("collections")
    order = Order(dry_run=dry_run, purge=Purge(slug=site.address.slug, revisions=revisions))
    return await collect(site.namespace, order)


async def collect(namespace: Namespace, order: Order) -> Report:
    await namespace.check_rights()
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "It may be unfinished: ask again"):
        reply = await retry_while_busy(
            lambda: namespace.storage.collect(namespace.key8, order.encode())
        )
    return Report.model_validate_json(reply)


async def _require_head(site: Site) -> None:
    """A mistyped slug would otherwise get a policy, and the site that was meant would not."""
    if (await site.state()).head is None:
        raise PublishError(Problem.NOT_FOUND, "Nothing has been published at this slug")
