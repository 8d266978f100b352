"""How long a site's versions stay, collecting the others, and purging one."""

from typing import Annotated

from pydantic import Field

from gateway.api.call import Call, site_of
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.publishing.actions import retention
from gateway.site.collection import GRACE_SECONDS, Order, Report
from gateway.site.ledger import Retention
from gateway.site.records import MAX_SAFE_INTEGER

_MAX_PURGED = 100

_Positive = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
_VersionName = Annotated[str, Field(min_length=1, max_length=200)]

routes = Routes()


class NewPolicy(RequestModel):
    last: _Positive | None = Field(None, description="Keep this many of the newest versions")
    days: _Positive | None = Field(None, description="Keep what was live within this many days")


class Collection(RequestModel):
    dry_run: bool = Field(False, description="Only report what would happen")
    grace: int = Field(
        GRACE_SECONDS, ge=0, le=MAX_SAFE_INTEGER, description="Seconds that an upload may take"
    )


class Purge(RequestModel):
    versions: list[_VersionName] = Field(
        min_length=1, max_length=_MAX_PURGED, description="Their ids or numbers"
    )
    dry_run: bool = Field(False, description="Only report what would happen")


class Policy(Success):
    """A version stays if either rule keeps it. With neither, every version stays."""

    last: int | None
    days: int | None

    @classmethod
    def of(cls, policy: Retention | None) -> "Policy":
        return cls(last=policy.last if policy else None, days=policy.days if policy else None)


class Collected(Success):
    """What was removed, or in a dry run what would be. With `problems`, it is unfinished."""

    report: Report


@routes.add("GET", "/sites/{slug}/retention", scope="sites:read")
async def get_retention(call: Call[InSite, None]) -> Policy:
    """Read which of a site's versions are kept."""
    return Policy.of(await retention.read_policy(site_of(call)))


@routes.add("PUT", "/sites/{slug}/retention", scope="publish:write", owners_only=True)
async def set_retention(call: Call[InSite, NewPolicy]) -> Policy:
    """Replace a site's policy. The next collection expires, for good, what it does not keep."""
    last, days = call.body.last, call.body.days
    policy = Retention(last=last, days=days) if last or days else None
    await retention.set_policy(site_of(call), policy)
    return Policy.of(policy)


@routes.add("POST", "/gc", scope="publish:write", owners_only=True)
async def collect_garbage(call: Call[RequestModel, Collection]) -> Collected:
    """Apply the policies of this namespace's sites, and remove what no kept version needs."""
    await call.quota.spend("collections")
    order = Order(dry_run=call.body.dry_run, grace=call.body.grace)
    return Collected(report=await retention.collect(call.actor.namespace, order))


@routes.add("POST", "/sites/{slug}/purge", scope="publish:write", owners_only=True)
async def purge_versions(call: Call[InSite, Purge]) -> Collected:
    """Expire versions now, and erase the bytes that no other version has. This cannot be undone.

    The report's `holders` still have a file of these versions that the live build lacks.
    """
    report = await retention.purge(site_of(call), call.body.versions, dry_run=call.body.dry_run)
    return Collected(report=report)
