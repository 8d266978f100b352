"""What a write brings with it: a capped body, a content type and metadata."""

from collections.abc import AsyncIterator

from starlette.types import Receive, Scope

from gateway.site.content_types import OCTETS
from gateway.storage.store import Attributes
from signer import Code, Refusal

MAX_CONTENT_TYPE = 128
MAX_METADATA_ENTRIES = 8
MAX_METADATA_VALUE = 256


async def receive_body(scope: Scope, receive: Receive, max_bytes: int) -> AsyncIterator[bytes]:
    """The whole body, or a refusal: never a part that passes for the whole."""
    for name, value in scope["headers"]:
        if name == b"content-length" and int(value) > max_bytes:
            raise Refusal(Code.TOO_LARGE)
    size, more = 0, True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal(Code.INCOMPLETE_BODY)
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        if size > max_bytes:
            raise Refusal(Code.TOO_LARGE)
        yield chunk


def attributes_of(scope: Scope) -> Attributes:
    """Whatever is past a limit is left out, because the Worker's clients rely on a 200."""
    content_type, metadata = OCTETS, {}
    for name, raw in scope["headers"]:
        value = raw.decode(errors="replace")
        if name == b"content-type" and 0 < len(value) <= MAX_CONTENT_TYPE:
            content_type = value
        elif name.startswith(b"x-meta-") and len(value) <= MAX_METADATA_VALUE:
            metadata[name.removeprefix(b"x-meta-").decode()] = value
    return Attributes(content_type, dict(sorted(metadata.items())[:MAX_METADATA_ENTRIES]))
