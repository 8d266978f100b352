"""Registering a token, and sharing its namespace with members, who have fewer rights."""

from typing import Self, get_args

from pydantic import Field, field_validator

from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import RequestModel, Success
from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.publishing.access.actor import ID_DIGITS, Role, Scope
from gateway.publishing.access.tokens import MAX_LABEL, TokenInfo, digest_of
from gateway.site.records import Key8, Record, Slug, check_units

routes = Routes()


class NewToken(RequestModel):
    label: str | None = Field(None, min_length=1, max_length=MAX_LABEL)

    @field_validator("label")
    @classmethod
    def _fits_a_token_record(cls, label: str | None) -> str | None:
        return check_units(label, MAX_LABEL)


class Minted(Success):
    """A new token."""

    token: str
    key8: Key8
    sites: str = "/api/v1/sites"
    url_base: str
    note: str = "Keep the token now: only its digest is stored."

    @classmethod
    def of(cls, token: str, key8: str, origin: str) -> Self:
        return cls(token=token, key8=key8, url_base=f"{origin}/p/{key8}/")


class Rights(Success):
    """What the caller may do."""

    key8: Key8 | None = Field(description="Null for an operator who names no namespace")
    label: str | None
    role: Role
    scopes: list[Scope] = Field(description="With those that another of them includes")
    site: Slug | None = Field(description="The only site that the scopes apply to, if any")


class NewMember(RequestModel):
    label: str = Field(min_length=1, max_length=MAX_LABEL, description="Who or what it is for")
    scopes: list[Scope] = Field(min_length=1, max_length=len(get_args(Scope)))
    site: Slug | None = Field(None, description="The only site that the scopes apply to")


class OfMember(RequestModel):
    member_id: str = Field(pattern=f"^[0-9a-f]{{{ID_DIGITS}}}$", description="From the list")


class MemberSummary(Record):
    id: str
    label: str | None
    scopes: list[Scope]
    site: Slug | None
    created_at: str
    revoked: bool

    @classmethod
    def of(cls, token: TokenInfo) -> Self:
        return cls(**{name: getattr(token, name) for name in cls.model_fields})


class MemberAdded(Success):
    """The token is shown only this once."""

    token: str
    member: MemberSummary


class MemberList(Success):
    """Oldest first."""

    members: list[MemberSummary]


class MemberRevoked(Success):
    """Its token is refused from now on."""

    member: MemberSummary


@routes.add("POST", "/tokens", scope=None, only_adds=True)
async def create_token(call: Call[RequestModel, NewToken]) -> Minted:
    """Register a token that publishes Markdown, if the server allows registration.

    Send it as `Authorization: Bearer <token>` from then on. It is shown only once.
    """
    if not call.service.open_registration:
        message = "Registration is closed: the operator makes tokens with `sitegate token create`"
        raise PublishError(Problem.REGISTRATION_CLOSED, message)
    try:
        await call.caller.quota.spend("token_mints")
        token = await call.service.tokens.mint(call.body.label)
    except DamagedObject:
        raise
    except BackendError as error:
        raise PublishError(Problem.TOKEN_STORE_FAILED, str(error)) from error
    return Minted.of(token, digest_of(token)[:8], call.caller.origin)


@routes.add("GET", "/token", scope="sites:read", is_safe_without_slug=True, spans_all=True)
async def get_token(call: Call[RequestModel, None]) -> Rights:
    """Read this token's namespace, role and scopes."""
    actor = call.actor
    key8, scopes = actor.namespace.key8 or None, sorted(filter(actor.has, get_args(Scope)))
    return Rights(
        key8=key8, label=actor.author.label, role=actor.role, scopes=scopes, site=actor.site
    )


@routes.add("GET", "/members", scope="sites:read", owners_only=True)
async def list_members(call: Call[RequestModel, None]) -> MemberList:
    """List the namespace's member tokens, by ids that are not secret."""
    members = await call.service.tokens.members(call.actor.namespace.owner)
    return MemberList(members=list(map(MemberSummary.of, members)))


@routes.add("POST", "/members", scope="publish:write", owners_only=True, only_adds=True)
async def add_member(call: Call[RequestModel, NewMember]) -> MemberAdded:
    """Issue a token for this namespace with the given scopes. It lasts as long as this token."""
    await call.caller.quota.spend("members")
    token, member = await call.service.tokens.add_member(call.actor, **dict(call.body))
    return MemberAdded(token=token, member=MemberSummary.of(member))


@routes.add("DELETE", "/members/{memberId}", scope="publish:write", owners_only=True)
async def revoke_member(call: Call[OfMember, None]) -> MemberRevoked:
    """Refuse a member's token from now on. What it published stays live."""
    tokens, namespace = call.service.tokens, call.actor.namespace
    for member in await tokens.members(namespace.owner, call.params.member_id):
        await namespace.check_rights()
        await tokens.revoke(member.digest, call.actor.author)
        return MemberRevoked(member=MemberSummary.of(member.model_copy(update={"revoked": True})))
    raise PublishError(Problem.NOT_FOUND, f"No member has the id {call.params.member_id}")
