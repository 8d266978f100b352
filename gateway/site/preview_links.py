"""Links that show one artifact of one site for a while, whether or not it is live."""

import hashlib
import re
import time
from collections.abc import Callable, Sequence

from itsdangerous import Signer

from gateway.site.keys import KEY8, SLUG, Address

# The signature's last character has two spare bits. Only the spelling with zeros is a link.
_ROOT = re.compile(
    rf"/preview/({KEY8})/({SLUG})/([0-9a-f]{{64}})\.([0-9]{{1,12}})"
    r"\.[\w-]{42}[AEIMQUYcgkosw048](?=/|\Z)",
    re.ASCII,
)


def named_preview_path(address: Address, dns_label: str) -> str:
    """A named preview's root on the shared origin. Its label is secret, so it is not signed."""
    return f"/preview/{address.key8}/{address.slug}/{dns_label}/"


class PreviewLinks:
    def __init__(self, secrets: Sequence[str], clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._signer = Signer(
            secrets[::-1],  # it signs with the last
            salt="sitegate.preview",
            key_derivation="hmac",
            digest_method=hashlib.sha256,
        )

    def issue(self, address: Address, digest: str, seconds: int) -> tuple[str, int]:
        """The preview's root, and its expiry. All is in the path, so relative links keep it."""
        expires = int(self._clock()) + seconds
        root = self._signer.sign(f"/preview/{address.key8}/{address.slug}/{digest}.{expires}")
        return f"{root.decode()}/", expires

    def open(self, path: str) -> tuple[Address, str, str] | None:
        """The site, the artifact's digest and the root without its slash, if the link holds."""
        root = _ROOT.match(path)
        if root and self._signer.validate(root[0]) and self._clock() < int(root[4]):
            return Address(root[1], root[2]), root[3], root[0]
        return None
