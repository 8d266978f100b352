"""One action of the API, and the checks that come before it, in their order."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.api.bodies import SMALL, Limits
from gateway.api.call import Call, Caller
from gateway.api.replies import Reply
from gateway.api.requests import RequestModel
from gateway.api.validation import validate
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import Scope

ROOT = "/api/v1"

# A body that takes longer than this is worth another look at its sender's rights.
_PROMPT_SECONDS = 0.05


@dataclass(frozen=True)
class Contract:
    """How a route that follows a contract of its own differs from the others."""

    problems: Mapping[Problem, Problem]  # its names for ours
    slug_member: str  # in the body; a tool takes it in place of `slug`


@dataclass(frozen=True)
class Endpoint:
    """The handler's name is the operation's id, and its docstring the description."""

    method: str
    path: str  # below ROOT
    handler: Callable[[Call[Any, Any]], Awaitable[Reply]]
    scope: Scope | None  # None: no token is needed
    replies: Sequence[type[Reply]]
    params: type[RequestModel] = RequestModel  # those not in the path or a header are in the query
    body: type[RequestModel] | None = None
    tool: str | None = None  # its name in MCP
    limits: Limits = SMALL  # of the body
    trusted_only: bool = False
    owners_only: bool = False
    contract: Contract | None = None

    @property
    def description(self) -> str:
        return re.sub(r"\s+", " ", self.handler.__doc__ or "").strip()

    async def answer(
        self, caller: Caller, params: Mapping[str, Any], read_body: Callable[[], Awaitable[Any]]
    ) -> Reply:
        try:
            return await self.handler(await self._check(caller, params, read_body))
        except PublishError as error:
            if self.contract and (problem := self.contract.problems.get(error.problem)):
                error.problem, error.code = problem, problem.code
            raise

    async def _check(
        self, caller: Caller, params: Mapping[str, Any], read_body: Callable[[], Awaitable[Any]]
    ) -> Call[Any, Any]:
        """The body is read only for a caller who may send it."""
        actor = raw = body = None
        if self.scope:
            actor = await caller.authenticate()
            if self.owners_only:
                actor.require_ownership()
            actor.require(self.scope)
            if self.trusted_only:
                actor.require_trust()
        valid_params = validate(params, self.params, SMALL.shape)
        if self.body:
            authenticated_at = time.monotonic()
            raw = await read_body()
            body = await in_thread(validate, raw, self.body, self.limits.shape)
            if actor and time.monotonic() - authenticated_at > _PROMPT_SECONDS:
                await actor.namespace.check_rights()
        if actor:  # only now, so that a body that never ends takes no place from another request
            await caller.hold(caller.service.requests)
        return Call(caller, actor, valid_params, body, raw)
