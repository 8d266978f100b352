"""The two addresses of a preview: a path on the shared origin, and a host name of its own.

A link shows one artifact for a while. Both of its forms are signed, so issuing one writes nothing.
A host has room for only the start of the artifact's name, and the gateway lists the rest.

A named preview is known by a random label, which its site's ledger holds. The label is signed only
so that a made-up one can be told without the store, and it outlasts the secret that signed it.

Where each host gets a certificate of its own, certificate logs publish the host and with it the
label. Both addresses then have a key as well.
"""

import base64
import hashlib
import re
import struct
import time
from collections.abc import Callable, Sequence
from secrets import token_hex
from typing import NamedTuple

from itsdangerous import Signer

from gateway.site.hosts import Hosts, PreviewHost
from gateway.site.keys import KEY8, SLUG, Address
from gateway.site.mac import Mac

KEY_PARAMETER = "sitegate-key"

# The signature's last character has two spare bits. Only the spelling with zeros is a link.
_ROOT = re.compile(
    rf"/preview/({KEY8})/({SLUG})/([0-9a-f]{{64}})\.([0-9]{{1,12}})(?:\.([0-9]{{1,16}}))?"
    r"\.[\w-]{42}[AEIMQUYcgkosw048](?=/|\Z)",
    re.ASCII,
)
_NAMED_ROOT = re.compile(
    rf"/preview/({KEY8})/({SLUG})/([0-9a-f]{{32}})(?:\.([0-9a-f]{{32}}))?(?=/|\Z)"
)
_LINK_FIELDS = struct.Struct(">6sII")
_LINK_SIGNATURE_DIGITS = 22  # With the fields, that makes 40 characters of base32.
_NAMED_DIGITS = 32
_RANDOM_DIGITS = 20  # The rest of a named preview's label is its signature.


class Link(NamedTuple):
    artifact: str  # An index's id or a flat artifact's digest, or the start of either.
    expires: int
    last_deletion: int  # The ledger's when the link was issued. A later one ends the link.


PreviewId = Link | str  # A string is a named preview's label.


class PreviewUrls(NamedTuple):
    shared: str
    own: str | None  # None if a visitor could reach no name under the site domain.


class PreviewLinks:
    def __init__(
        self,
        secrets: Sequence[str],
        hosts: Hosts,
        needs_keys: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.needs_keys = needs_keys
        self._hosts = hosts
        self._clock = clock
        self._keys = Mac(secrets, "preview-key")
        self._link_labels = Mac(secrets, "preview-host", _LINK_SIGNATURE_DIGITS)
        self._named_labels = Mac(secrets, "preview-label", _NAMED_DIGITS - _RANDOM_DIGITS)
        self._paths = Signer(
            secrets[::-1],  # It signs with the last one.
            salt="sitegate.preview",
            key_derivation="hmac",
            digest_method=hashlib.sha256,
        )

    def issue(self, artifact: str, seconds: int, last_deletion: int = 0) -> Link:
        return Link(artifact, int(self._clock()) + seconds, last_deletion)

    def new_label(self, address: Address) -> str:
        """Returns a label for a named preview of the site."""
        random = token_hex(_RANDOM_DIGITS // 2)
        subject = _subject(PreviewHost.of(address), random.encode())
        return random + self._named_labels.sign(subject).decode()

    def urls(self, address: Address, preview: PreviewId, gateway_origin: str) -> PreviewUrls:
        """Returns the links to give out. The shared one has no query, so relative links keep it."""
        path = f"/preview/{address.key8}/{address.slug}/"
        if isinstance(preview, Link):
            fields = ".".join(map(str, preview if preview.last_deletion else preview[:2]))
            path, host = self._paths.sign(path + fields).decode(), self._host(address, preview)
        else:
            path, host = path + preview, PreviewHost.of(address, preview)
        own = self._hosts.url_under_domain(str(host), gateway_origin)
        if self.needs_keys:
            key = self._keys.sign(str(host).encode()).decode()
            own = own and f"{own}?{KEY_PARAMETER}={key}"
            path = path if isinstance(preview, Link) else f"{path}.{key}"
        return PreviewUrls(f"{gateway_origin}{path}/", own)

    def open_path(self, path: str) -> tuple[Address, PreviewId, str] | None:
        """Returns the site, the preview and the root without its slash. It may have ended."""
        if root := _NAMED_ROOT.match(path):
            address, label, key = Address(root[1], root[2]), root[3], (root[4] or "").encode()
            if not self.needs_keys or self.is_key(str(PreviewHost.of(address, label)), key):
                return address, label, root[0]
        elif (root := _ROOT.match(path)) and self._paths.validate(root[0]):
            link = Link(root[3], int(root[4]), int(root[5] or 0))
            return Address(root[1], root[2]), link, root[0]
        return None

    def open_host(self, host: PreviewHost) -> PreviewId | None:
        """Returns the preview, or None for a forged link. Only a ledger can confirm a label."""
        if len(host.label) == _NAMED_DIGITS:
            return host.label
        label = base64.b32decode(host.label, casefold=True)
        fields, signature = label[: _LINK_FIELDS.size], label[_LINK_FIELDS.size :].hex().encode()
        if not self._link_labels.accepts(_subject(host, fields), signature):
            return None
        artifact, expires, last_deletion = _LINK_FIELDS.unpack(fields)
        return Link(artifact.hex(), expires, last_deletion)

    def has_signed_label(self, host: PreviewHost) -> bool:
        """Returns whether `new_label` made a named preview's label, with a secret still in use."""
        label = host.label.encode()
        random, signature = label[:_RANDOM_DIGITS], label[_RANDOM_DIGITS:]
        return self._named_labels.accepts(_subject(host, random), signature)

    def is_key(self, name: str, *candidates: bytes) -> bool:
        """Returns whether any candidate is the key of that name under the site domain."""
        return self._keys.accepts(name.encode(), *candidates)

    def _host(self, address: Address, link: Link) -> PreviewHost:
        fields = _LINK_FIELDS.pack(bytes.fromhex(link.artifact), *link[1:])
        signature = self._link_labels.sign(_subject(PreviewHost.of(address), fields))
        label = base64.b32encode(fields + bytes.fromhex(signature.decode()))
        return PreviewHost.of(address, label.decode().lower())


def _subject(site: PreviewHost, fields: bytes) -> bytes:
    return f"{site.key8}/{site.slug_hash}/".encode() + fields
