"""Making a site private, and public again."""

from pydantic import Field, field_validator

from gateway.api.call import Call, site_of
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.api.routes.sites import own_url_of
from gateway.publishing.actions.protect import protect, unprotect
from gateway.site.password import MAX_PASSWORD, MIN_PASSWORD

routes = Routes()


class NewPassword(RequestModel):
    password: str = Field(min_length=MIN_PASSWORD, max_length=MAX_PASSWORD, repr=False)

    @field_validator("password")
    @classmethod
    def _can_be_typed(cls, password: str) -> str:
        if not password.isprintable():
            raise ValueError("has a line break or another character that cannot be typed")
        return password


class Protection(Success):
    """Whether visitors need a password."""

    protected: bool
    live: bool = Field(description="False before the first publication, and after a deletion")
    own_url: str | None = Field(description="A protected site is served only at its own origins")


@routes.add("GET", "/sites/{slug}/password", scope="sites:read")
async def get_protection(call: Call[InSite, None]) -> Protection:
    """Learn whether a site has a password."""
    return await _protection(call)


@routes.add("PUT", "/sites/{slug}/password", scope="publish:write", owners_only=True)
async def protect_site(call: Call[InSite, NewPassword]) -> Protection:
    """Set or change the password that guards a site and its previews. Do this before the first
    publication, and the site is never public.
    """
    await protect(site_of(call), call.body.password)
    return await _protection(call)


@routes.add("DELETE", "/sites/{slug}/password", scope="publish:write", owners_only=True)
async def unprotect_site(call: Call[InSite, None]) -> Protection:
    """Remove a site's password, which makes it public."""
    await unprotect(site_of(call))
    return await _protection(call)


async def _protection(call: Call[InSite, object]) -> Protection:
    site = site_of(call)
    return Protection(
        protected=(await site.ledger()).password is not None,
        live=(await site.state()).live is not None,
        own_url=await own_url_of(call),
    )
