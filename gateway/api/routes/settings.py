"""A site's password, how long its versions stay, collecting the others, and purging a secret."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.api.routes.sites import own_url_of
from gateway.api.submissions import Encoded, bytes_of
from gateway.publishing.actions import settings
from gateway.site.collection import GRACE_SECONDS, Order, Report
from gateway.site.contract import MAX_NEEDLE_BYTES, MIN_NEEDLE_BYTES
from gateway.site.ledger import Retention
from gateway.site.password import MAX_PASSWORD, MIN_PASSWORD
from gateway.site.records import MAX_SAFE_INTEGER, OMITTABLE, Digest

_MAX_PURGED = 100

_Positive = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
_VersionName = Annotated[str, Field(min_length=1, max_length=200)]

routes = Routes()


class OfSettings(InSite):
    settings_id: Digest | None = Field(
        None, description="From the inventory. A change is refused if the site now has another"
    )


class NewPassword(RequestModel):
    password: str = Field(min_length=MIN_PASSWORD, max_length=MAX_PASSWORD, repr=False)

    @field_validator("password")
    @classmethod
    def _can_be_typed(cls, password: str) -> str:
        if not password.isprintable():
            raise ValueError("has a line break or another character that cannot be typed")
        return password


class NewPolicy(RequestModel):
    last: _Positive | None = Field(None, description="Keep this many of the newest versions")
    days: _Positive | None = Field(None, description="Keep what was live within this many days")
    dry_run: bool = Field(False, description="Only report which versions it would expire")


class Collection(RequestModel):
    dry_run: bool = Field(False, description="Only report what would happen")
    grace: int = Field(
        GRACE_SECONDS, ge=0, le=MAX_SAFE_INTEGER, description="Seconds that an upload may take"
    )


class NewPurge(RequestModel):
    """Has exactly one of `versions` and `containing`."""

    versions: list[_VersionName] = Field(
        [], max_length=_MAX_PURGED, description="Their ids or numbers"
    )
    containing: str | Encoded | None = Field(
        None, repr=False, description="Erase every version and preview that has these bytes"
    )
    dry_run: bool = Field(False, description="Only report what would happen")

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.versions) == (self.containing is not None):
            raise ValueError("needs exactly one of versions and containing")
        if (needle := self.needle()) is not None and not (
            MIN_NEEDLE_BYTES <= len(needle) <= MAX_NEEDLE_BYTES
        ):
            raise ValueError(f"can search for {MIN_NEEDLE_BYTES} to {MAX_NEEDLE_BYTES:,} bytes")
        return self

    def needle(self) -> bytes | None:
        return None if self.containing is None else bytes_of("containing", self.containing)


class Protection(Success):
    """Whether visitors need a password."""

    protected: bool
    live: bool = Field(description="False before the first publication, and after a deletion")
    own_url: str | None = Field(description="A protected site is served only at its own origins")


class RetentionPolicy(Success):
    """A version stays if either rule keeps it. With neither, every version stays."""

    last: int | None
    days: int | None
    live: bool = Field(description="False before the first publication, and after a deletion")
    expiring: Annotated[list[int] | None, *OMITTABLE] = Field(
        None, description="In a dry run, the versions that the policy does not keep"
    )


class Collected(Success):
    """What was removed, or in a dry run what would be. With `problems`, it is unfinished."""

    report: Report


@routes.add("GET", "/sites/{slug}/password", scope="sites:read")
async def get_protection(call: Call[InSite, None]) -> Protection:
    """Learn whether a site has a password."""
    return await _protection(call, call.site.seen.ledger.password is not None)


@routes.add("PUT", "/sites/{slug}/password", scope="publish:write", owners_only=True)
async def protect_site(call: Call[OfSettings, NewPassword]) -> Protection:
    """Set or change the password that guards a site and its previews. Do this before the first
    publication, and the site is never public.
    """
    await settings.protect(call.site, call.body.password, call.params.settings_id)
    return await _protection(call, True)


@routes.add("DELETE", "/sites/{slug}/password", scope="publish:write", owners_only=True)
async def unprotect_site(call: Call[OfSettings, None]) -> Protection:
    """Remove a site's password, which makes it public."""
    await settings.unprotect(call.site, call.params.settings_id)
    return await _protection(call, False)


@routes.add("GET", "/sites/{slug}/retention", scope="sites:read")
async def get_retention(call: Call[InSite, None]) -> RetentionPolicy:
    """Read which of a site's versions are kept."""
    await call.site.require_known()
    policy = call.site.seen.ledger.retention or Retention()
    return RetentionPolicy(**dict(policy), live=bool(call.site.seen.live))


@routes.add("PUT", "/sites/{slug}/retention", scope="publish:write", owners_only=True)
async def set_retention(call: Call[OfSettings, NewPolicy]) -> RetentionPolicy:
    """Replace a site's policy. The next collection expires, for good, what it does not keep."""
    site, policy = call.site, Retention(last=call.body.last, days=call.body.days)
    reply = RetentionPolicy(**dict(policy), live=bool(site.seen.live))
    if call.body.dry_run:
        return reply.model_copy(update={"expiring": await settings.expiring_under(site, policy)})
    await settings.set_policy(site, policy, call.params.settings_id)
    return reply


@routes.add("POST", "/gc", scope="publish:write", owners_only=True)
async def collect_garbage(call: Call[RequestModel, Collection]) -> Collected:
    """Apply the policies of this namespace's sites, and remove what no kept version needs."""
    await call.caller.quota.spend("collections")
    order = Order(dry_run=call.body.dry_run, grace=call.body.grace)
    return Collected(report=await settings.collect(call.actor.namespace, order))


@routes.add(
    "POST", "/sites/{slug}/purge", scope="publish:write", owners_only=True, limits=PUBLICATION
)
async def purge_versions(call: Call[InSite, NewPurge]) -> Collected:
    """Expire versions now, and erase the bytes that no other version has. This cannot be undone.

    With `containing`, the report's `found` are the versions and previews that have those bytes,
    plain or escaped. Compressed files are not opened. With `versions`, its `holders` still have a
    file of theirs that the live build lacks.
    """
    report = await settings.purge(
        call.site, call.body.versions, call.body.needle(), call.body.dry_run
    )
    return Collected(report=report)


async def _protection(call: Call[InSite, object], protected: bool) -> Protection:
    live = call.site.seen.live is not None
    return Protection(protected=protected, live=live, own_url=await own_url_of(call))
