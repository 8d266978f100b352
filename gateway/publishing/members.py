"""Tokens that a namespace's owner hands out. `members/<owner>/<token>` lists them for the owner."""

from collections.abc import Collection

from gateway.fan_out import for_each
from gateway.publishing.actor import Actor, Scope
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.tokens import Delegate, Listed, Mark, Tokens, digest_of, draw, now


class Members:
    """For an actor who is an owner."""

    def __init__(self, tokens: Tokens, actor: Actor) -> None:
        self._tokens = tokens
        self._actor = actor
        self._records = actor.namespace.records
        self._prefix = f"members/{actor.namespace.owner}/"

    async def add(self, label: str, scopes: Collection[Scope]) -> tuple[str, Listed]:
        for scope in scopes:
            self._actor.require(scope)
        delegate = Delegate(
            v=1,
            owner_digest=self._actor.namespace.owner,
            issuer_digest=self._actor.digest,
            role="member",
            scopes=sorted(set(scopes)),
            trusted=self._actor.trusted,
            label=label,
            created_at=now(),
        )
        digest = digest_of(token := draw())
        # In this order, so that no token works which its owner cannot find.
        await self._records.create(self._prefix + digest, Mark(v=1, created_at=now()))
        await self._actor.namespace.check_rights()
        await self._records.create(f"delegate/{digest}", delegate)
        return token, delegate.listed(digest, owner_trusted=self._actor.trusted, revoked=False)

    async def listing(self, id_prefix: str = "") -> list[Listed]:
        keys = await self._records.keys(self._prefix + id_prefix)
        digests = (key.removeprefix(self._prefix) for key in keys)
        found = filter(None, await for_each(digests, self._tokens.describe_delegate))
        return sorted(found, key=lambda member: member.created_at)

    async def revoke(self, member_id: str) -> Listed:
        for member in await self.listing(member_id):
            await self._actor.namespace.check_rights()
            await self._tokens.revoke(member.digest)
            return member._replace(revoked=True)
        raise PublishError(Problem.NOT_FOUND, f"No member has the id {member_id}")
