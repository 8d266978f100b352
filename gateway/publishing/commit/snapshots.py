"""A snapshot is a version's content as it was given. It is stored like its quality report."""

import hashlib
from typing import Any, NamedTuple

from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Records, invalid
from gateway.render.content import MAX_CONTENT_BYTES, Content
from gateway.site.keys import CONTENT
from gateway.site.records import V1, Record, decode

Json = dict[str, Any]

# The members of content that apply to every kind of site.
SNIPPETS, STYLE_CLASSES = DECORATIONS = ("codeSnippets", "styleClasses")
MAX_STORED_BYTES = 2 * MAX_CONTENT_BYTES  # which is measured in another spelling of numbers


class Snapshot(NamedTuple):
    json: Json  # verbatim: preimages are hashes of its parts
    content: Content


def decorations_in(json: Json) -> Json:
    return {name: json[name] for name in DECORATIONS if json.get(name) is not None}


class _Stored(Record):
    v: V1
    value: Json


def encode_content(value: Json) -> bytes:
    return _Stored(v=1, value=value).encode()


def decode_content(body: bytes) -> Json:
    return _Stored.from_wire(decode(body, MAX_STORED_BYTES)).value


def content_digest(value: Json) -> str | None:
    """The empty object is never stored, and None stands for its digest."""
    return hashlib.sha256(encode_content(value)).hexdigest() if value else None


class ContentStore:
    """It has drafts that are being published, and flat versions' snapshots and reports."""

    def __init__(self, namespace: Namespace) -> None:
        self._records = Records(namespace.storage, MAX_STORED_BYTES)
        self._key8 = namespace.key8

    async def save(self, value: Json) -> str | None:
        if digest := content_digest(value):
            await self._records.ensure(CONTENT(self._key8, digest), _Stored(v=1, value=value))
        return digest

    async def load(self, digest: str | None) -> Json:
        if digest is None:
            return {}
        if record := await self._records.read(CONTENT(self._key8, digest), _Stored):
            return record.value
        raise invalid(CONTENT(self._key8, digest))
