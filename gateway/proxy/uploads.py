"""Reads a write's capped body, its content type and its metadata."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from operator import itemgetter

from starlette.types import Receive, Scope

from gateway.concurrency import FairShare
from gateway.site.content_types import OCTETS
from gateway.site.keys import KEY8, TRUST
from gateway.storage.store import Attributes, Store
from gateway.web import SMALL_BODY_BYTES, declared_length
from signer import Code, Refusal
from signer.keys import area_of

MAX_LARGE_UPLOADS = 64
MAX_CONTENT_TYPE = 128
MAX_METADATA_ENTRIES = 8
MAX_METADATA_VALUE = 256


class Uploads:
    """Admits a bounded number of large bodies at a time, and shares that number out by namespace.

    Anyone with a self-registered token can hold an upload or a vault's file open. Those have a pool
    of their own, so that any number of such tokens leaves the operator's pool untouched.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._from_strangers = FairShare(MAX_LARGE_UPLOADS)
        self._from_the_trusted = FairShare(MAX_LARGE_UPLOADS)
        self._presigned_keys: set[str] = set()

    @asynccontextmanager
    async def admit(
        self, key: str, scope: Scope, receive: Receive, cap: int
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        declared = declared_length(scope)
        if declared is not None and declared > cap:
            raise _too_large(cap)
        body = _whole_body(receive, declared or 0, cap)
        if (cap if declared is None else declared) <= SMALL_BODY_BYTES:
            yield body
            return
        area, key8, *_ = key.split("/")
        # Only the operator's namespaces have a `trust/` record, whose name starts with their key8.
        is_trusted = area not in ("up", "vault") or (
            re.fullmatch(KEY8, key8) and await self._store.keys(TRUST.prefix() + key8, 1)
        )
        slots = self._from_the_trusted if is_trusted else self._from_strangers
        if key in self._presigned_keys:  # Else one URL could use all its namespace's slots.
            raise Refusal(Code.BUSY, "another upload to this key is under way")
        with slots.hold(key8, 1, Refusal(Code.BUSY, "too many large bodies are under way")):
            if area_of(key).presigned:
                self._presigned_keys.add(key)
            try:
                yield body
            finally:
                self._presigned_keys.discard(key)


def _too_large(cap: int) -> Refusal:
    return Refusal(Code.TOO_LARGE, f"the body has more than the {cap} bytes that were allowed")


async def _whole_body(receive: Receive, at_least: int, cap: int) -> AsyncIterator[bytes]:
    """Yields the body. One that is cut short is refused, so a part never passes for the whole."""
    size, more = 0, True
    while more:
        message = await receive()
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        if size > cap:
            raise _too_large(cap)
        if message["type"] != "http.request" or (not more and size < at_least):
            raise Refusal(Code.INCOMPLETE_BODY, f"the body ended after {size} bytes")
        yield chunk


def attributes_of(scope: Scope) -> Attributes:
    """Returns a write's type and metadata. As in the Worker, what is past a limit is left out."""
    content_type, metadata = OCTETS, {}
    for name, group in groupby(sorted(scope["headers"], key=itemgetter(0)), itemgetter(0)):
        with suppress(UnicodeDecodeError):
            value = b", ".join(each for _, each in group).decode()
            if name == b"content-type" and 0 < len(value) <= MAX_CONTENT_TYPE:
                content_type = value
            elif name.startswith(b"x-meta-") and len(value) <= MAX_METADATA_VALUE:
                metadata[name.removeprefix(b"x-meta-").decode()] = value
    return Attributes(content_type, dict(list(metadata.items())[:MAX_METADATA_ENTRIES]))
