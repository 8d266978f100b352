"""Tokens. Storage holds only a token's SHA-256, under which each of these is written once:

tok/        the token owns a namespace, whose `owner` is that digest
trust/      the operator made that namespace
delegate/   the token acts in another token's namespace, with at most its trust
revoked/    the token is refused, and so are the members that it issued
"""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated, NamedTuple

from cachetools import LRUCache
from pydantic import Field

from gateway.concurrency import for_each, together
from gateway.errors import InvalidRecord, Problem, PublishError
from gateway.publishing.access.actor import ID_DIGITS, OPERATOR, OWNER_SCOPES, Actor, Role, Scope
from gateway.publishing.namespace import Namespace
from gateway.publishing.signed import SignedRecords
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.events import Author
from gateway.site.keys import (
    DELEGATE,
    KEY8,
    MEMBER,
    NAMESPACE,
    NARROW_DELEGATE,
    REVOKED,
    TOKEN,
    TRUST,
    Template,
)
from gateway.site.operator import OPERATOR_PREFIX, OperatorCredentials
from gateway.site.records import (
    MENDED,
    OMITTABLE,
    V1,
    Digest,
    Key8,
    Moment,
    Record,
    Slug,
    timestamp,
)
from gateway.site.version import Json

MAX_LABEL = 80

_DRAWS = 5
_MAX_REMEMBERED = 1000
_UNKNOWN = "The token is not known here"

_Label = Annotated[str, Field(max_length=MAX_LABEL), MENDED] | None


class Ownership(Record):
    v: V1
    digest: Digest


class TokenRecord(Record):
    v: V1
    key8: Key8
    label: _Label
    created_at: Moment


class TokenInfo(NamedTuple):
    digest: str
    key8: str
    label: str | None
    created_at: str
    trusted: bool
    revoked: bool
    role: Role = "owner"
    scopes: frozenset[Scope] = OWNER_SCOPES
    site: str | None = None
    issuer: str | None = None  # the token with which it ends


class Delegate(Record):
    v: V1
    owner_digest: Digest
    issuer_digest: Annotated[Digest | None, *OMITTABLE] = None  # The operator's tokens have none.
    role: Role  # A replacement for the namespace's first token is an owner.
    scopes: list[Scope]
    site: Annotated[Slug | None, *OMITTABLE] = None
    trusted: bool
    label: _Label
    created_at: Moment

    def listed(self, digest: str, *, owner_trusted: bool, revoked: bool) -> TokenInfo:
        facts = (self.owner_digest[:8], self.label, self.created_at, self.trusted and owner_trusted)
        rights = (self.role, frozenset(self.scopes), self.site)
        return TokenInfo(digest, *facts, revoked, *rights, self.issuer_digest)


class Marker(Record):
    """A record whose presence is all that matters, such as a revocation."""

    v: V1
    created_at: Moment
    by: Annotated[Author | None, *OMITTABLE] = None


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    def __init__(self, records: SignedRecords, secrets: Sequence[str] = ()) -> None:
        self._records = records
        self._operators = OperatorCredentials(secrets)
        # What a trusted token may do never changes. Only whether it is still valid does.
        self._trusted = LRUCache[str, Actor](_MAX_REMEMBERED)

    async def mint(self, label: str | None = None, *, trusted: bool = False) -> str:
        for _ in range(_DRAWS):
            if await self.register(token := draw(), label, trusted=trusted):
                return token
        raise PublishError(Problem.TOKEN_STORE_FAILED, "No free namespace was found")

    async def register(
        self, token: str, label: str | None = None, *, trusted: bool = False
    ) -> bool:
        """Gives a token its namespace, once. Returns False if it cannot have one."""
        owner = digest_of(token)
        key8 = owner[:8]
        if trusted and await self._is(TRUST, owner):
            return True  # Registering again must not bring back a deleted `tok/` record.
        if await self._others_share(owner) or await self._delegate(owner):
            return False
        if (
            await self._records.ensure(NAMESPACE(key8), Ownership(v=1, digest=owner))
        ).digest != owner:
            return False
        record = TokenRecord(v=1, key8=key8, label=label, created_at=now())
        await self._records.ensure(TOKEN(owner), record)
        if trusted:
            await self._records.ensure(TRUST(owner), Marker(v=1, created_at=now()))
        return True

    async def replace(self, key8: str, label: str | None = None) -> str:
        """Makes another token for a namespace, with all of its rights. The others stay valid."""
        owner = await self._owner_of(key8)
        delegate = Delegate(
            v=1,
            owner_digest=owner,
            role="owner",
            scopes=sorted(OWNER_SCOPES),
            trusted=await self._is(TRUST, owner),
            label=label,
            created_at=now(),
        )
        await self._records.create(DELEGATE(digest_of(token := draw())), delegate)
        return token

    async def revoke(self, digest: str, by: Author = OPERATOR) -> None:
        await self._records.ensure(REVOKED(digest), Marker(v=1, created_at=now(), by=by))

    def last_seen_as(self, token: str) -> Actor | None:
        """Returns whose a token was when it was last used. It may have been revoked since."""
        return self._trusted.get(digest_of(token))

    async def authenticate(self, token: str, key8: str = "") -> Actor:
        """Checks a token, which must be of the namespace `key8` if one is named."""
        if token.startswith(OPERATOR_PREFIX):
            if not self._operators.accepts(token, time.time()):
                raise _unauthorized("The operator's credential has another secret, or has expired")
            owner = await self._owner_of(key8) if key8 else ""
            return Actor(Namespace(self._records, owner), "", trusted=True)
        actor = await self._authenticate(token)
        if key8 not in ("", actor.namespace.key8):
            message = f"The token is only for the namespace {actor.namespace.key8}"
            raise PublishError(Problem.FORBIDDEN, message)
        return actor

    async def _authenticate(self, token: str) -> Actor:
        if not TOKEN_FORMAT.fullmatch(token):
            raise _unauthorized("A Bearer token is needed: wc_pub_ and 48 hex digits")
        if known := self.last_seen_as(token):
            await known.namespace.check_rights()
            return known
        if (actor := await self._look_up(digest_of(token))).trusted:
            self._trusted[actor.digest] = actor
        return actor

    async def _look_up(self, digest: str) -> Actor:
        if (record := await self._owner_record(digest) or await self._delegate(digest)) is None:
            raise _unauthorized(_UNKNOWN)
        delegate = record if isinstance(record, Delegate) else None
        owner = delegate.owner_digest if delegate else digest
        _, owns, trusted = await together(
            self._check_not_revoked(digest, delegate),
            self._owns_namespace(owner),
            self._is(TRUST, owner),
        )
        if not owns:
            raise _unauthorized("The token does not own its namespace")
        namespace = Namespace(self._records, owner, partial(self._check_again, digest, delegate))
        if delegate is None:
            return Actor(namespace, digest, trusted, label=record.label)
        trusted, scopes = trusted and delegate.trusted, frozenset(delegate.scopes)
        return Actor(namespace, digest, trusted, delegate.role, scopes, record.label, delegate.site)

    async def listing(self, prefix: str = "") -> list[TokenInfo]:
        """Lists the tokens whose digests start with `prefix`, by namespace and age."""
        trusted, revoked = set(await self._digests(TRUST)), set(await self._digests(REVOKED))
        found = []
        for digest in await self._digests(TOKEN, prefix):
            if record := await self._owner_record(digest):
                facts = (record.key8, record.label, record.created_at, digest in trusted)
                found.append(TokenInfo(digest, *facts, digest in revoked))
        delegates = await self._digests(DELEGATE, prefix)
        delegates += await self._digests(NARROW_DELEGATE, prefix)
        found += filter(None, await for_each(delegates, self._describe_delegate))
        return sorted(found, key=lambda each: (each.key8, each.created_at))

    async def members(self, owner: str, id_prefix: str = "") -> list[TokenInfo]:
        """Lists a namespace's members, the oldest first."""
        prefix = MEMBER.prefix(owner)
        digests = (key.removeprefix(prefix) for key in await self._records.keys(prefix + id_prefix))
        found = filter(None, await for_each(digests, self._describe_delegate))
        return sorted(found, key=lambda member: member.created_at)

    async def added_by(self, token: TokenInfo) -> list[TokenInfo]:
        """Lists the members that would end with a token."""
        members = await self.members(await self._owner_of(token.key8))
        return [each for each in members if each.issuer == token.digest and not each.revoked]

    async def _describe_delegate(self, digest: str) -> TokenInfo | None:
        if (delegate := await self._delegate(digest)) is None:
            return None
        trusted = await self._is(TRUST, delegate.owner_digest)
        revoked = await self._is_revoked(digest, delegate)
        return delegate.listed(digest, owner_trusted=trusted, revoked=revoked)

    async def _check_again(self, digest: str, delegate: Delegate | None) -> None:
        """Repeats only the checks whose answer can change after `authenticate`, side by side."""
        known, _ = await together(
            self._delegate(digest) if delegate else self._owner_record(digest),
            self._check_not_revoked(digest, delegate),
        )
        if not known:
            raise _unauthorized(_UNKNOWN)

    async def _check_not_revoked(self, digest: str, delegate: Delegate | None) -> None:
        if await self._is_revoked(digest, delegate):
            raise _unauthorized("The token has been revoked")

    async def _is_revoked(self, digest: str, delegate: Delegate | None) -> bool:
        """Whether it or its issuer is revoked, since a thief could keep access through a member."""
        issuer = delegate and delegate.issuer_digest
        marks = (self._is(REVOKED, each) for each in (digest, issuer) if each)
        return any(await together(*marks))

    async def _owner_record(self, digest: str) -> TokenRecord | None:
        record = await self._records.read(TOKEN(digest), TokenRecord)
        if record and record.key8 != digest[:8]:
            raise InvalidRecord(TOKEN(digest), "its key8 is another token's")
        return record

    async def _delegate(self, digest: str) -> Delegate | None:
        delegate = await self._records.read(DELEGATE(digest), Delegate)
        return delegate or await self._records.read(NARROW_DELEGATE(digest), Delegate)

    async def _is(self, mark: Template, digest: str) -> bool:
        return await self._records.read(mark(digest), Marker) is not None

    async def _owns_namespace(self, owner: str) -> bool:
        """Whether `ns/` names the token, or without that record no other has the same `key8`."""
        ownership = await self._records.read(NAMESPACE(owner[:8]), Ownership)
        return ownership.digest == owner if ownership else not await self._others_share(owner)

    async def _owner_of(self, key8: str) -> str:
        if re.fullmatch(KEY8, key8):
            if ownership := await self._records.read(NAMESPACE(key8), Ownership):
                return ownership.digest
            if len(digests := await self._digests(TOKEN, key8)) == 1:
                return digests[0]
        raise PublishError(Problem.NOT_FOUND, f"No token owns the namespace {key8!r:.20}")

    async def _others_share(self, owner: str) -> bool:
        return any(digest != owner for digest in await self._digests(TOKEN, owner[:8]))

    async def _digests(self, records: Template, start: str = "") -> list[str]:
        prefix = records.prefix()
        return [key.removeprefix(prefix) for key in await self._records.keys(prefix + start)]


def draw() -> str:
    return f"wc_pub_{secrets.token_hex(24)}"


def now() -> str:
    return timestamp(time.time())


def _unauthorized(message: str) -> PublishError:
    return PublishError(Problem.UNAUTHORIZED, message)


class Members:
    """The member tokens of a namespace. The caller has checked that `actor` owns it."""

    def __init__(self, tokens: Tokens, actor: Actor) -> None:
        self._tokens = tokens
        self._actor = actor
        self._records = actor.namespace.records
        self._prefix = MEMBER.prefix(actor.namespace.owner)

    async def add(
        self, label: str, scopes: Collection[Scope], site: str | None = None
    ) -> tuple[str, TokenInfo]:
        for scope in scopes:
            self._actor.require(scope)
        delegate = Delegate(
            v=1,
            owner_digest=self._actor.namespace.owner,
            role="member",
            scopes=sorted(set(scopes)),
            trusted=self._actor.trusted,
            label=label,
            created_at=now(),
        ).model_copy(update={"site": site, "issuer_digest": self._actor.digest or None})
        digest = digest_of(token := draw())
        # The member is listed first, so that no token works which its owner cannot find.
        listed = Marker(v=1, created_at=delegate.created_at, by=self._actor.author)
        await self._records.create(self._prefix + digest, listed)
        await self._actor.namespace.check_rights()
        await self._records.create(DELEGATE(digest), delegate)
        return token, delegate.listed(digest, owner_trusted=self._actor.trusted, revoked=False)

    async def listing(self, id_prefix: str = "") -> list[TokenInfo]:
        return await self._tokens.members(self._actor.namespace.owner, id_prefix)

    async def changes(self) -> list[tuple[Marker, Json]]:
        """Returns when and by whom each member was added, and revoked, with what changed."""

        async def of(member: TokenInfo) -> list[tuple[Marker, Json]]:
            facts: Json = {"id": member.digest[:ID_DIGITS], "label": member.label}
            added: Json = facts | {"scopes": sorted(member.scopes), "site": member.site}
            since = await self._records.read(self._prefix + member.digest, Marker)
            # Its own revocation comes first, and then that of the token which issued it.
            ends = await for_each(
                map(
                    REVOKED, filter(None, (member.digest, member.issuer)) if member.revoked else ()
                ),
                lambda key: self._records.read(key, Marker),
            )
            found = [(since, added), (next(filter(None, ends), None), {**facts, "revoked": True})]
            return [(marker, details) for marker, details in found if marker]

        return [each for changes in await for_each(await self.listing(), of) for each in changes]

    async def revoke(self, member_id: str) -> TokenInfo:
        for member in await self.listing(member_id):
            await self._actor.namespace.check_rights()
            await self._tokens.revoke(member.digest, self._actor.author)
            return member._replace(revoked=True)
        raise PublishError(Problem.NOT_FOUND, f"No member has the id {member_id}")
