"""One action of the API, and the checks that come before it, in their order."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any, get_args, get_type_hints

from gateway.api.bodies import SMALL, BodyLimits, validate
from gateway.api.call import Call, Caller
from gateway.api.models import InSite, Reply, RequestModel
from gateway.concurrency import in_thread
from gateway.errors import BackendError, Problem, PublishError
from gateway.publishing.access.actor import Scope
from gateway.publishing.site import OpenSite
from gateway.site.contract import NAMESPACE_HEADER
from gateway.versions.site import SiteReader

ROOT = "/api/v1"

# If a body takes longer than this to arrive, its token may have been revoked meanwhile.
_PROMPT_SECONDS = 0.05

Handler = Callable[[Call[Any, Any]], Awaitable[Reply]]


@dataclass(frozen=True)
class Contract:
    """How a route that follows a contract of its own differs from the others."""

    problems: Mapping[Problem, Problem]  # the contract's error for each of ours
    slug_member: str  # the member of the body that a tool takes in place of `slug`


@dataclass
class Endpoint:
    """One action. The handler's name is the operation's id, and its docstring the description.

    Its annotations give the models, as in `(call: Call[Params, Body]) -> Reply | OtherReply`.
    Parameters that are not in the path or a header are in the query.
    """

    handler: Handler
    method: str
    path: str  # below ROOT
    scope: Scope | None  # None if no token is needed
    limits: BodyLimits = SMALL  # the body's
    trusted_only: bool = False
    owners_only: bool = False
    # A route that has no slug is refused to a token for one site, unless it shows no other site.
    is_safe_without_slug: bool = False
    spans_all: bool = False  # the operator need not name a namespace
    opens_site: bool = True  # false if it must also answer for a site whose head is invalid
    contract: Contract | None = None
    is_tool: bool = True
    # Each call adds something and removes nothing. Other changes may replace, and are idempotent.
    only_adds: bool = False
    # Gets an invalid body and its refusal, in case the same request was once accepted.
    if_invalid: Callable[[PublishError, Call[Any, None]], Awaitable[Reply]] | None = None

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler)
        params, body = get_args(hints["call"])
        self.params: type[RequestModel] = params
        self.body: type[RequestModel] | None = None if body is NoneType else body
        self.replies: Sequence[type[Reply]] = get_args(hints["return"]) or [hints["return"]]
        self.description = " ".join((self.handler.__doc__ or "").split())
        self.tool = self.handler.__name__ if self.is_tool else None

    async def answer(
        self, caller: Caller, params: Mapping[str, Any], read_body: Callable[[], Awaitable[Any]]
    ) -> Reply:
        try:
            return await self._answer(caller, params, read_body)
        except BackendError as error:
            raise PublishError(error.problem, str(error)) from error
        except PublishError as error:
            if self.contract and (problem := self.contract.problems.get(error.problem)):
                error.problem, error.code = problem, problem.code
            raise

    async def _answer(
        self, caller: Caller, params: Mapping[str, Any], read_body: Callable[[], Awaitable[Any]]
    ) -> Reply:
        """Checks the request and hands it on. The token is checked before the body is read."""
        handler: Handler = self.handler
        actor = seen = site = raw = body = None
        if self.scope:
            actor, seen = await caller.authenticate(params.get("slug"))
            if not (actor.reach or self.spans_all):
                message = f"The operator must name a namespace, in {NAMESPACE_HEADER}"
                raise PublishError(Problem.BAD_REQUEST, message)
            if self.owners_only:
                actor.require_ownership()
            actor.require(self.scope)
            if self.trusted_only:
                actor.require_trust()
        valid_params = validate(params, self.params, SMALL.shape)
        slug = valid_params.slug if isinstance(valid_params, InSite) else None
        if actor and not self.is_safe_without_slug:
            actor.require_site(slug)
        if self.body:
            authenticated_at = time.monotonic()
            raw = await read_body()
            try:
                body = await in_thread(validate, raw, self.body, self.limits.shape)
            except PublishError as error:
                if not self.if_invalid:
                    raise
                handler = partial(self.if_invalid, error)
            if actor and time.monotonic() - authenticated_at > _PROMPT_SECONDS:
                _, seen = await caller.authenticate(slug)
        # The request counts only from here, so that a body that never ends blocks no other.
        if actor:
            await caller.hold(caller.service.requests)
        if actor and slug and self.opens_site:
            reader = SiteReader(actor.namespace.records, actor.namespace.address(slug))
            seen = seen or await reader.state()
            site = OpenSite(actor, slug, seen, caller.service.renders, caller.quota)
        return await handler(Call(caller, actor, site, valid_params, body, raw))


class Routes(list[Endpoint]):
    """One module's endpoints."""

    def add(
        self, method: str, path: str, *, scope: Scope | None, **options: Any
    ) -> Callable[[Handler], Handler]:
        """Decorates a handler. `options` are the other fields of `Endpoint`."""

        def register(handler: Handler) -> Handler:
            self.append(Endpoint(handler, method, path, scope, **options))
            return handler

        return register
