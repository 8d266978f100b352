"""What a write brings with it: a capped body, a content type and metadata."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from starlette.types import Receive, Scope

from gateway.concurrency import FairShare
from gateway.site.content_types import OCTETS
from gateway.storage.store import Attributes
from gateway.web import SMALL_BODY_BYTES, declared_length
from signer import Code, Refusal

MAX_LARGE_UPLOADS = 64
MAX_CONTENT_TYPE = 128
MAX_METADATA_ENTRIES = 8
MAX_METADATA_VALUE = 256


class Uploads:
    """Admits a bounded number of large bodies at a time, and shares that number out by namespace.

    Anyone with a self-registered token can hold an upload or a vault's file open, so those are
    counted apart from all other writes.
    """

    def __init__(self) -> None:
        self._from_anyone = FairShare(MAX_LARGE_UPLOADS)
        self._from_the_trusted = FairShare(MAX_LARGE_UPLOADS)

    @contextmanager
    def admit(
        self, key: str, scope: Scope, receive: Receive, cap: int
    ) -> Iterator[AsyncIterator[bytes]]:
        declared = declared_length(scope)
        if declared is not None and declared > cap:
            raise Refusal(Code.TOO_LARGE)
        body = _whole_body(receive, declared or 0, cap)
        if (cap if declared is None else declared) <= SMALL_BODY_BYTES:
            yield body
            return
        area, namespace, *_ = key.split("/")
        slots = self._from_anyone if area in ("up", "vault") else self._from_the_trusted
        with slots.hold(namespace, 1, Refusal(Code.BUSY)):
            yield body


async def _whole_body(receive: Receive, at_least: int, cap: int) -> AsyncIterator[bytes]:
    """Ends in a refusal, rather than let a part pass for the whole."""
    size, more = 0, True
    while more:
        message = await receive()
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        if size > cap:
            raise Refusal(Code.TOO_LARGE)
        if message["type"] != "http.request" or (not more and size < at_least):
            raise Refusal(Code.INCOMPLETE_BODY)
        yield chunk


def attributes_of(scope: Scope) -> Attributes:
    """What is past a limit or not UTF-8 is left out, as the Worker's clients rely on a 200."""
    content_type, metadata = OCTETS, {}
    for name, raw in scope["headers"]:
        try:
            value = raw.decode()
        except UnicodeDecodeError:
            continue
        if name == b"content-type" and 0 < len(value) <= MAX_CONTENT_TYPE:
            content_type = value
        elif name.startswith(b"x-meta-") and len(value) <= MAX_METADATA_VALUE:
            metadata[name.removeprefix(b"x-meta-").decode()] = value
    return Attributes(content_type, dict(sorted(metadata.items())[:MAX_METADATA_ENTRIES]))
