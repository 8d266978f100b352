"""A content type and metadata as S3 carries them, which is how R2 shows the Worker's."""

import re
from base64 import b64encode
from collections.abc import Mapping
from email.headerregistry import HeaderRegistry

from gateway.site.content_types import OCTETS
from gateway.storage.store import Attributes

_UNTYPED = "binary/octet-stream"  # what S3 and MinIO say of an object that was given no type
_ESCAPE = "x-meta-"
# obstore would send metadata with one of these names as that standard header.
_NEEDS_ESCAPE = re.compile(
    rf"content.?(type|encoding|language|disposition)$|cache.?control$|storage.?class$|{_ESCAPE}|$"
)


def to_s3(attributes: Attributes) -> dict[str, str]:
    fields = {
        _ESCAPE + name if _NEEDS_ESCAPE.match(name) else name: _encode(value)
        for name, value in attributes.metadata.items()
    }
    return fields | {"Content-Type": _encode(attributes.content_type)}


def from_s3(fields: Mapping[str, str]) -> Attributes:
    content_type = _decode(fields.get("Content-Type") or _UNTYPED)
    metadata = {
        name.removeprefix(_ESCAPE): _decode(value)
        for name, value in sorted(fields.items())
        if name == name.lower()  # the standard headers are capitalised
    }
    return Attributes(OCTETS if content_type == _UNTYPED else content_type, metadata)


def _encode(value: str) -> str:
    """obstore cannot read an object with a header that is not ASCII. S3 and R2 use RFC 2047."""
    if value.isascii() and value.isprintable() and "=?" not in value:
        return value
    return f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="


def _decode(value: str) -> str:
    return str(HeaderRegistry()("x", value)) if value.startswith("=?") else value
