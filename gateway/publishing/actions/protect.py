"""Setting and removing a site's password.

A Worker knows nothing of passwords, so no site has one in the `worker` layout. The layout is read
again after the ledger is written, and `layout worker` reads the ledgers again after it has written
the layout, so at least one of the two sees the other.
"""

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.commit.operations import Site
from gateway.site.keys import LAYOUT
from gateway.site.ledger import Layout
from gateway.site.password import PasswordHash


async def protect(site: Site, password: str) -> None:
    """The site need not exist yet, so that it is never public."""
    if await _has_a_worker(site):
        raise _refusal()
    await site.spend("passwords")
    await site.namespace.reserve(site.address.slug)
    earlier = (await site.ledger()).password
    await _store(site, await in_thread(PasswordHash.of, password))
    if await _has_a_worker(site):
        await _store(site, earlier)
        raise _refusal()


async def unprotect(site: Site) -> None:
    state = await site.state()
    if (await site.ledger()).password:
        # Files that earlier versions had were private, so they are not kept for open tabs.
        changes = {"password": None, "public_since": state.revision}
        await site.change_ledger(lambda ledger: ledger.model_copy(update=changes))
    elif state.head is None:
        raise PublishError(Problem.NOT_FOUND, f"There is no site {site.address.slug!r}")


async def _store(site: Site, password: PasswordHash | None) -> None:
    await site.change_ledger(lambda ledger: ledger.model_copy(update={"password": password}))


async def _has_a_worker(site: Site) -> bool:
    layout = await site.namespace.records.read(LAYOUT, Layout)
    return layout is not None and layout.layout == "worker"


def _refusal() -> PublishError:
    return PublishError(
        Problem.WORKER_LAYOUT,
        "The store has the worker layout, and a Worker would serve the site without a password. "
        "If none does, the operator can run `sitegate layout packed`",
    )
