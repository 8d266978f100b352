"""Whether the API is up."""

import asyncio
from typing import Literal

from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import VERSION, RequestModel, Success
from gateway.errors import BackendError
from gateway.site.keys import READINESS

_PROBE_SECONDS = 5

routes = Routes()


class Health(Success):
    """`storage` says whether the store answers."""

    service: Literal["sitegate"] = "sitegate"
    version: str
    storage: bool
    artifact: Literal["hraness.wordcell.site.v1"] = "hraness.wordcell.site.v1"


@routes.add("GET", "/health", scope=None, is_tool=False)
async def health(call: Call[RequestModel, None]) -> Health:
    """Say whether the API is up, and whether its storage answers."""
    try:
        await asyncio.wait_for(call.service.records.get(READINESS, 2**20), _PROBE_SECONDS)
    except (BackendError, TimeoutError):
        return Health(version=VERSION, storage=False)
    return Health(version=VERSION, storage=True)
