"""The operator's credential for the API. It is signed with the secret, and stored nowhere."""

from collections.abc import Sequence

from gateway.site.mac import Mac
from signer.signing import MAX_LIFETIME

OPERATOR_PREFIX = "wc_pub_operator_"  # What keeps tokens out of logs then hides this too.

_SECONDS = 900


class OperatorCredentials:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._mac = Mac(secrets, "operator", digits=64)

    def issue(self, now: float) -> str:
        expiry = b"%d" % (now + _SECONDS)
        return OPERATOR_PREFIX + (expiry + b"_" + self._mac.sign(expiry)).decode()

    def accepts(self, credential: str, now: float) -> bool:
        expiry, _, signature = credential.removeprefix(OPERATOR_PREFIX).encode().partition(b"_")
        is_signed = len(expiry) < 20 and self._mac.accepts(expiry, signature)
        return is_signed and now < int(expiry) <= now + MAX_LIFETIME
