"""Whether the API is up."""

import asyncio
from typing import Literal

from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import VERSION, RequestModel, Success
from gateway.site.keys import READINESS
from signer import StorageError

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
        await asyncio.wait_for(call.service.records.storage.get(READINESS), _PROBE_SECONDS)
    except (StorageError, TimeoutError):
        return Health(version=VERSION, storage=False)
    return Health(version=VERSION, storage=True)
