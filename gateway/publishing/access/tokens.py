"""Tokens. Storage holds only a token's SHA-256, under which each of these is written once:

tok/        the token owns a namespace, whose `owner` is that digest
trust/      the operator made that namespace
delegate/   the token acts in another token's namespace, with at most its trust
revoked/    the token is refused, and so are the members that it issued
"""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Annotated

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
_RECORDS_OF_TOKENS = (TOKEN, DELEGATE, NARROW_DELEGATE)
_UNKNOWN = "The token is not known here"
_REVOKED = "The token has been revoked"

_Label = Annotated[str, Field(max_length=MAX_LABEL), MENDED] | None


class Ownership(Record):
    v: V1
    digest: Digest


class TokenRecord(Record):
    v: V1
    key8: Key8
    label: _Label
    created_at: Moment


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


class TokenInfo(Delegate):
    """Any token as it stands. A namespace's first token is described as its own delegate."""

    digest: str
    revoked: bool

    @property
    def id(self) -> str:
        return self.digest[:ID_DIGITS]

    @property
    def key8(self) -> str:
        return self.owner_digest[:8]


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
        delegate = _owner_rights(owner, await self._is(TRUST, owner), label, now())
        await self._records.create(DELEGATE(digest_of(token := draw())), delegate)
        return token

    async def add_member(
        self, issuer: Actor, label: str, scopes: Collection[Scope], site: str | None
    ) -> tuple[str, TokenInfo]:
        """Makes a token with some of an owner's rights. Returns it, and its description."""
        for scope in scopes:
            issuer.require(scope)
        owner, digest = issuer.namespace.owner, digest_of(token := draw())
        rights = {"role": "member", "scopes": sorted(set(scopes)), "site": site}
        delegate = _owner_rights(owner, issuer.trusted, label, now()).model_copy(
            update=rights | {"issuer_digest": issuer.digest or None}
        )
        # The member is listed first, so that no token works which its owner cannot find.
        listed = Marker(v=1, created_at=delegate.created_at, by=issuer.author)
        await self._records.create(MEMBER(owner, digest), listed)
        await issuer.namespace.check_rights()
        await self._records.create(DELEGATE(digest), delegate)
        return token, TokenInfo.model_construct(**dict(delegate), digest=digest, revoked=False)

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
        if (token := await self._describe(digest)) is None:
            raise _unauthorized(_UNKNOWN)
        if token.revoked:
            raise _unauthorized(_REVOKED)
        if not await self._owns_namespace(token.owner_digest):
            raise _unauthorized("The token does not own its namespace")
        namespace = Namespace(self._records, token.owner_digest, partial(self._check_again, token))
        rights = (token.trusted, token.role, frozenset(token.scopes))
        return Actor(namespace, digest, *rights, token.label, token.site)

    async def _check_again(self, token: TokenInfo) -> None:
        """Repeats the checks whose answer can change. Only a record under `tok/` can be deleted."""
        is_first = token.digest == token.owner_digest
        is_known, revocation = await together(
            self._owner_record(token.digest) if is_first else asyncio.sleep(0, True),
            self._revocation(token.digest, token.issuer_digest),
        )
        if revocation or not is_known:
            raise _unauthorized(_REVOKED if is_known else _UNKNOWN)

    async def listing(self, prefix: str = "") -> list[TokenInfo]:
        """Lists the tokens whose digests start with `prefix`, by namespace and age."""
        return await self._listed(each.prefix() + prefix for each in _RECORDS_OF_TOKENS)

    async def members(self, owner: str, id_prefix: str = "") -> list[TokenInfo]:
        """Lists a namespace's members, the oldest first."""
        return await self._listed([MEMBER.prefix(owner) + id_prefix])

    async def added_by(self, token: TokenInfo) -> list[TokenInfo]:
        """Lists the members that would end with a token."""
        members = await self.members(token.owner_digest)
        return [each for each in members if each.issuer_digest == token.digest and not each.revoked]

    async def changes_to_members(self, owner: str) -> list[tuple[Marker, Json]]:
        """Returns when and by whom each member was added, and revoked, with what changed."""

        async def of(member: TokenInfo) -> list[tuple[Marker, Json]]:
            facts: Json = {"id": member.id, "label": member.label}
            added = await self._records.read(MEMBER(owner, member.digest), Marker)
            ended = await self._revocation(member.digest, member.issuer_digest)
            found = (
                (added, facts | {"scopes": member.scopes, "site": member.site}),
                (ended, facts | {"revoked": True}),
            )
            return [(marker, details) for marker, details in found if marker]

        return list(chain.from_iterable(await for_each(await self.members(owner), of)))

    async def _listed(self, prefixes: Iterable[str]) -> list[TokenInfo]:
        keys = chain.from_iterable(await for_each(prefixes, self._records.keys))
        found = await for_each((key.rpartition("/")[2] for key in keys), self._describe)
        return sorted(filter(None, found), key=attrgetter("key8", "created_at"))

    async def _describe(self, digest: str) -> TokenInfo | None:
        rights: Delegate | None
        if first := await self._owner_record(digest):
            rights = _owner_rights(digest, True, first.label, first.created_at)
        elif (rights := await self._delegate(digest)) is None:
            return None
        is_owner_trusted, revocation = await together(
            self._is(TRUST, rights.owner_digest), self._revocation(digest, rights.issuer_digest)
        )
        facts: Json = dict(rights, trusted=rights.trusted and is_owner_trusted)
        return TokenInfo.model_construct(**facts, digest=digest, revoked=revocation is not None)

    async def _revocation(self, digest: str, issuer: str | None) -> Marker | None:
        """Returns its own or its issuer's, since a thief could keep access through a member."""
        keys = (REVOKED(each) for each in (digest, issuer) if each)
        markers = await together(*(self._records.read(key, Marker) for key in keys))
        return min(filter(None, markers), key=attrgetter("created_at"), default=None)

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
            if len(keys := await self._records.keys(TOKEN(key8))) == 1:
                return keys[0].removeprefix(TOKEN.prefix())
        raise PublishError(Problem.NOT_FOUND, f"No token owns the namespace {key8!r:.20}")

    async def _others_share(self, owner: str) -> bool:
        return any(key != TOKEN(owner) for key in await self._records.keys(TOKEN(owner[:8])))


def _owner_rights(owner: str, trusted: bool, label: str | None, created_at: str) -> Delegate:
    rights: Json = {"role": "owner", "scopes": sorted(OWNER_SCOPES), "trusted": trusted}
    return Delegate(v=1, owner_digest=owner, **rights, label=label, created_at=created_at)


def draw() -> str:
    return f"wc_pub_{secrets.token_hex(24)}"


def now() -> str:
    return timestamp(time.time())


def _unauthorized(message: str) -> PublishError:
    return PublishError(Problem.UNAUTHORIZED, message)
