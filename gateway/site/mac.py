"""Short proofs that whoever made a name or a cookie had the signing secret."""

import hmac
from collections.abc import Sequence
from functools import lru_cache


class Mac:
    """HMAC-SHA-256 for one purpose, as `digits` hex digits. The first secret signs."""

    def __init__(self, secrets: Sequence[str], purpose: str, digits: int = 32) -> None:
        @lru_cache(maxsize=1024)
        def signatures(subject: bytes) -> list[bytes]:
            message = b"sitegate.%s/%s" % (purpose.encode(), subject)
            digests = (hmac.digest(secret.encode(), message, "sha256") for secret in secrets)
            return [digest.hex()[:digits].encode() for digest in digests]

        self._signatures = signatures

    def sign(self, subject: bytes) -> bytes:
        return self._signatures(subject)[0]

    def accepts(self, subject: bytes, *candidates: bytes) -> bool:
        """Returns whether any of the secrets made any of the candidates."""
        right = self._signatures(subject)
        return any(hmac.compare_digest(each, given) for each in right for given in candidates)
