"""Links that show one artifact of one site for a while, whether or not it is live.

A link has two forms: a path on the shared origin, and a label for a host name of its own. Both are
signed, so that issuing one writes nothing. A label has room for only the start of the artifact's
name, and the gateway finds the rest by listing the site's indexes.
"""

import base64
import hashlib
import hmac
import re
import struct
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from itsdangerous import Signer

from gateway.site.hosts import PreviewHost, slug_hash
from gateway.site.keys import KEY8, SLUG, Address

# The signature's last character has two spare bits. Only the spelling with zeros is a link.
_ROOT = re.compile(
    rf"/preview/({KEY8})/({SLUG})/([0-9a-f]{{64}})\.([0-9]{{1,12}})(?:\.([0-9]{{1,16}}))?"
    r"\.[\w-]{42}[AEIMQUYcgkosw048](?=/|\Z)",
    re.ASCII,
)
_NAMED_ROOT = re.compile(rf"/preview/({KEY8})/({SLUG})/([0-9a-f]{{32}})(?=/|\Z)")
_LABEL_FIELDS = struct.Struct(">6sII")
_LABEL_BYTES = 25  # This is 40 characters of base32, and leaves 88 bits for the signature.


class Link(NamedTuple):
    artifact: str  # This is an index's id or a flat artifact's digest, or the start of either.
    expires: int
    last_deletion: int  # This is the ledger's when the link was issued. A later one ends the link.


# A named preview is known by its label, which is random and needs no signature.
PreviewId = Link | str


def named_preview_path(address: Address, dns_label: str) -> str:
    return f"/preview/{address.key8}/{address.slug}/{dns_label}/"


class PreviewLinks:
    def __init__(self, secrets: Sequence[str], clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._secrets = secrets
        self._signer = Signer(
            secrets[::-1],  # It signs with the last one.
            salt="sitegate.preview",
            key_derivation="hmac",
            digest_method=hashlib.sha256,
        )

    def issue(self, artifact: str, seconds: int, last_deletion: int = 0) -> Link:
        return Link(artifact, int(self._clock()) + seconds, last_deletion)

    def path(self, address: Address, link: Link) -> str:
        """The preview's root. Everything is in the path, so that relative links keep it."""
        fields = ".".join(map(str, link if link.last_deletion else link[:2]))
        return self._signer.sign(f"/preview/{address.key8}/{address.slug}/{fields}").decode() + "/"

    def label(self, address: Address, preview: PreviewId) -> str:
        if isinstance(preview, str):
            return preview
        fields = _LABEL_FIELDS.pack(bytes.fromhex(preview.artifact), *preview[1:])
        return _signed_label(self._secrets[0], address.key8, slug_hash(address.slug), fields)

    def open_path(self, path: str) -> tuple[Address, PreviewId, str] | None:
        """The site, the preview and the root without its slash. The preview may have ended."""
        if root := _NAMED_ROOT.match(path):
            return Address(root[1], root[2]), root[3], root[0]
        if (root := _ROOT.match(path)) and self._signer.validate(root[0]):
            link = Link(root[3], int(root[4]), int(root[5] or 0))
            return Address(root[1], root[2]), link, root[0]
        return None

    def open_host(self, host: PreviewHost) -> PreviewId | None:
        if len(host.label) == 32:
            return host.label
        fields = base64.b32decode(host.label, casefold=True)[: _LABEL_FIELDS.size]
        labels = (_signed_label(each, host.key8, host.slug_hash, fields) for each in self._secrets)
        if not any(hmac.compare_digest(label, host.label) for label in labels):
            return None
        artifact, expires, last_deletion = _LABEL_FIELDS.unpack(fields)
        return Link(artifact.hex(), expires, last_deletion)


def _signed_label(secret: str, key8: str, hashed_slug: str, fields: bytes) -> str:
    message = f"sitegate.preview-host/{key8}/{hashed_slug}/".encode() + fields
    signature = hmac.digest(secret.encode(), message, "sha256")
    return base64.b32encode((fields + signature)[:_LABEL_BYTES]).decode().lower()
