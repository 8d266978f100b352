"""A private site's password, of which only a salted scrypt hash is stored."""

import hashlib
import hmac
import secrets
import unicodedata
from typing import Annotated, Literal, Self

from pydantic import Field

from gateway.site.records import Digest, Record

MIN_PASSWORD = 8
MAX_PASSWORD = 200


class PasswordHash(Record):
    """Making or checking one takes 16 MiB and a good part of a second, so do it in a thread."""

    scheme: Literal["scrypt-16384-8-5"] = "scrypt-16384-8-5"
    salt: Annotated[str, Field(pattern="^[0-9a-f]{32}$", repr=False)]
    digest: Annotated[Digest, Field(repr=False)]

    @classmethod
    def of(cls, password: str) -> Self:
        salt = secrets.token_hex(16)
        return cls(salt=salt, digest=_scrypt(password, salt))

    def matches(self, password: str) -> bool:
        return hmac.compare_digest(_scrypt(password, self.salt), self.digest)


def normalized(password: str) -> bytes:
    """Keyboards differ in how they compose an accented letter, so RFC 7617 asks for NFC."""
    return unicodedata.normalize("NFC", password).encode()


def _scrypt(password: str, salt: str) -> str:
    key = hashlib.scrypt(normalized(password), salt=bytes.fromhex(salt), n=16_384, r=8, p=5)
    return key[:32].hex()
