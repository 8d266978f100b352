"""Tokens. Storage holds only a token's SHA-256, which is the owner of its namespace."""

import hashlib
import re
import secrets
import time
from typing import Annotated

from pydantic import Field

from gateway.publishing.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Records, invalid
from gateway.site.records import V1, Digest, Key8, Moment, Record, timestamp
from signer import StorageClient

TOKEN = re.compile(r"wc_pub_[0-9a-f]{48}")

_DRAWS = 5


class Ownership(Record):
    v: V1
    digest: Digest


class TokenRecord(Record):
    v: V1
    key8: Key8
    label: Annotated[str, Field(max_length=80)] | None
    created_at: Moment


def owner_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    def __init__(self, storage: StorageClient) -> None:
        self._storage = storage
        self._records = Records(storage)

    async def mint(self, label: str | None = None) -> str:
        for _ in range(_DRAWS):
            token = f"wc_pub_{secrets.token_hex(24)}"
            if await self.register(token, label):
                return token
        raise PublishError(Problem.TOKEN_STORE_FAILED, "No free namespace was found")

    async def register(self, token: str, label: str | None = None) -> bool:
        """Idempotent. False if the token's `key8` belongs to another token."""
        owner = owner_of(token)
        key8 = owner[:8]
        if await self._others_share(owner):
            return False
        if (await self._records.ensure(f"ns/{key8}", Ownership(v=1, digest=owner))).digest != owner:
            return False
        record = TokenRecord(v=1, key8=key8, label=label, created_at=timestamp(time.time()))
        await self._records.ensure(f"tok/{owner}", record)
        return True

    async def authenticate(self, token: str) -> Namespace:
        if not TOKEN.fullmatch(token):
            raise PublishError(Problem.UNAUTHORIZED, "A token is wc_pub_ and 48 hex digits")
        owner = owner_of(token)
        record = await self._records.read(f"tok/{owner}", TokenRecord)
        if record is None:
            raise PublishError(Problem.UNAUTHORIZED, "The token is not known here")
        if record.key8 != owner[:8]:
            raise invalid(f"tok/{owner}")
        ownership = await self._records.read(f"ns/{record.key8}", Ownership)
        # A token from before `ns/` existed is trusted only if it is alone under its `key8`.
        if ownership.digest != owner if ownership else await self._others_share(owner):
            raise PublishError(Problem.UNAUTHORIZED, "The token does not own its namespace")
        return Namespace(self._storage, owner)

    async def _others_share(self, owner: str) -> bool:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Tokens cannot be listed"):
            keys = {key async for key in self._storage.keys(f"tok/{owner[:8]}")}
        return bool(keys - {f"tok/{owner}"})
