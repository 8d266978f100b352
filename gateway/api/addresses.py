"""Where a site can be visited."""

from pydantic import Field

from gateway.api.call import Call
from gateway.api.replies import Success
from gateway.api.requests import InSite


class Addresses(Success):
    """A site's addresses, whether or not it is live."""

    url: str = Field(description="On the origin that all sites share")
    own_url: str | None = Field(description="At the root of an origin of its own, if it has one")


async def get_addresses(call: Call[InSite, None]) -> Addresses:
    """Learn a site's addresses. A build whose links start with / works only at `ownUrl`."""
    address, origin = call.actor.namespace.address(call.params.slug), call.caller.origin
    return Addresses(
        url=origin + address.path, own_url=call.service.options.hosts.url_of(address, origin)
    )
