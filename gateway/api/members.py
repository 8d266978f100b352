"""Tokens with some of a namespace's rights. Only its owner may manage them."""

from typing import Self

from pydantic import Field

from gateway.api.call import Call
from gateway.api.replies import Success
from gateway.api.requests import RequestModel
from gateway.publishing.access.actor import ALL_SCOPES, Scope
from gateway.publishing.access.tokens import ID_DIGITS, MAX_LABEL, Members, TokenInfo
from gateway.site.records import Record


class NewMember(RequestModel):
    label: str = Field(min_length=1, max_length=MAX_LABEL, description="Who or what it is for")
    scopes: list[Scope] = Field(min_length=1, max_length=len(ALL_SCOPES))


class OfMember(RequestModel):
    member_id: str = Field(pattern=f"^[0-9a-f]{{{ID_DIGITS}}}$", description="From the list")


class Member(Record):
    id: str
    label: str | None
    scopes: list[Scope]
    created_at: str
    revoked: bool

    @classmethod
    def of(cls, token: TokenInfo) -> Self:
        return cls(
            id=token.digest[:ID_DIGITS],
            label=token.label,
            scopes=sorted(token.scopes),
            created_at=token.created_at,
            revoked=token.revoked,
        )


class MemberAdded(Success):
    """The token is shown only this once."""

    token: str
    member: Member


class MemberList(Success):
    """Oldest first."""

    members: list[Member]


class MemberRevoked(Success):
    """Its token is refused from now on."""

    member: Member


async def add_member(call: Call[RequestModel, NewMember]) -> MemberAdded:
    """Issue a token for this namespace with the given scopes. It lasts as long as this token."""
    await call.quota.spend("members")
    token, member = await _members(call).add(call.body.label, call.body.scopes)
    return MemberAdded(token=token, member=Member.of(member))


async def list_members(call: Call[RequestModel, None]) -> MemberList:
    """List the namespace's member tokens, by ids that are not secret."""
    return MemberList(members=list(map(Member.of, await _members(call).listing())))


async def revoke_member(call: Call[OfMember, None]) -> MemberRevoked:
    """Refuse a member's token from now on. What it published stays live."""
    return MemberRevoked(member=Member.of(await _members(call).revoke(call.params.member_id)))


def _members(call: Call[RequestModel, object]) -> Members:
    return Members(call.service.tokens, call.actor)
