"""Reads a write's capped body, its content type and its metadata."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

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
        area, namespace, *_ = key.split("/")
        is_trusted = area not in ("up", "vault") or await self._is_operators(namespace)
        slots = self._from_the_trusted if is_trusted else self._from_strangers
        busy = Refusal(Code.BUSY, "too many large bodies are under way")
        with self._alone_if_presigned(key), slots.hold(namespace, 1, busy):
            yield body

    async def _is_operators(self, key8: str) -> bool:
        """The operator's namespaces have a `trust/` record, whose name starts with their key8."""
        return bool(re.fullmatch(KEY8, key8) and await self._store.keys(TRUST.prefix() + key8, 1))

    @contextmanager
    def _alone_if_presigned(self, key: str) -> Iterator[None]:
        """A key takes one upload at a time, so one URL cannot use all its namespace's slots."""
        if key in self._presigned_keys:
            raise Refusal(Code.BUSY, "another upload to this key is under way")
        if area_of(key).presigned:
            self._presigned_keys.add(key)
        try:
            yield
        finally:
            self._presigned_keys.discard(key)


def _too_large(cap: int) -> Refusal:
    return Refusal(Code.TOO_LARGE, f"the body has more than the {cap} bytes that were allowed")


async def _whole_body(receive: Receive, at_least: int, cap: int) -> AsyncIterator[bytes]:
    """A body that is cut short raises a refusal, so that a part is never stored as the whole."""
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
