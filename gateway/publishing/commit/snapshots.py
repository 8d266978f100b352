"""Content as it was given, and the store that keeps it, with its reports, under their digests."""

import hashlib
from typing import Any, NamedTuple

from gateway.publishing.namespace import Namespace
from gateway.publishing.records import Records, invalid
from gateway.render.content import MAX_CONTENT_BYTES, Content
from gateway.render.quality import QualityReport
from gateway.site.keys import CONTENT
from gateway.site.records import V1, Record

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


class ContentStore:
    """The empty object is not stored, and None stands for its digest."""

    def __init__(self, namespace: Namespace) -> None:
        self._records = Records(namespace.storage, MAX_STORED_BYTES)
        self._key8 = namespace.key8

    async def save(self, value: Json) -> str | None:
        if not value:
            return None
        record = _Stored(v=1, value=value)
        digest = hashlib.sha256(record.encode()).hexdigest()
        await self._records.ensure(CONTENT(self._key8, digest), record)
        return digest

    async def load(self, digest: str | None) -> Json:
        if digest is None:
            return {}
        if record := await self._records.read(CONTENT(self._key8, digest), _Stored):
            return record.value
        raise invalid(CONTENT(self._key8, digest))

    async def load_report(self, digest: str | None) -> QualityReport | None:
        return QualityReport.model_validate(await self.load(digest)) if digest else None
