"""The actions that need no token."""

import asyncio
from importlib.metadata import version

from gateway.api.call import Call
from gateway.api.replies import Health, Minted
from gateway.api.requests import NewToken, RequestModel
from gateway.errors import Problem, PublishError
from gateway.publishing.access.tokens import digest_of
from gateway.site.keys import READINESS
from signer import StorageError

VERSION = version("sitegate")

_PROBE_SECONDS = 5


async def health(call: Call[RequestModel, None]) -> Health:
    """Say whether the API is up, and whether its storage answers."""
    try:
        await asyncio.wait_for(call.service.records.storage.get(READINESS), _PROBE_SECONDS)
    except (StorageError, TimeoutError):
        return Health(version=VERSION, storage=False)
    return Health(version=VERSION, storage=True)


async def create_token(call: Call[RequestModel, NewToken]) -> Minted:
    """Register a token that publishes Markdown, if the server allows registration.

    Send it as `Authorization: Bearer <token>` from then on. It is shown only once.
    """
    if not call.service.options.open_registration:
        message = "Registration is closed: the operator makes tokens with `sitegate token create`"
        raise PublishError(Problem.REGISTRATION_CLOSED, message)
    try:
        await call.quota.spend("token_mints")
        token = await call.service.tokens.mint(call.body.label)
    except PublishError as error:
        if error.problem is not Problem.STORAGE_UNAVAILABLE:
            raise
        raise PublishError(Problem.TOKEN_STORE_FAILED, str(error)) from error
    return Minted.of(token, digest_of(token)[:8], call.caller.origin)
