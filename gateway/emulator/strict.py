"""Strict mode undoes every way in which Sitegate's proxy differs from the Worker's.

`docs/protocol.md` describes the differences, and `tests/emulator/test_strict.py` holds both modes
to them. What the Worker has is listed, so a later addition to Sitegate is off without a change.
"""

import re
from dataclasses import replace
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import BackendError
from gateway.proxy.app import REFUSAL_REASON
from gateway.storage.store import Store
from signer.keys import AREAS, MAX_KEY_BYTES, MAX_KEY_UNITS, Policy, Writes

WORKER_POLICY = Policy(
    areas={
        **{name: AREAS[name] for name in ("sites", "cap", "ops", "ns", "up")},
        **{name: AREAS[name] for name in ("m", "tok", "dev", "q")},
        "s": replace(AREAS["s"], writes=Writes.ANY),
    },
    forbidden=re.compile(r"\.\.|[\x00\ud800-\udfff]"),
    max_key_bytes=3 * MAX_KEY_UNITS,  # The Worker counts only UTF-16 units.
    allows_final_slash=True,
    min_cap=1,
)

_PUBLIC_PATH = re.compile(rb"/p(/|$)")
_IGNORED_PARAMETERS = re.compile(rb"(^|&)after=[^&]*")
_REQUEST_HEADERS = re.compile(rb"host|content-(type|length)|x-meta-.*")
_REPLY_HEADERS = re.compile(rb"content-(type|length)")
_OBJECT_HEADERS = re.compile(rb"content-(type|length)|cache-control|etag|x-object-etag|x-meta-.*")


def as_the_worker(app: ASGIApp) -> ASGIApp:
    """Hide from the proxy what the Worker ignores, and from the client what it does not send."""

    async def worker(scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["raw_path"]
        if _PUBLIC_PATH.match(path):
            return await app(scope, receive, send)
        is_object, reason = path.startswith(b"/o/"), None
        if not is_object and (method, path) != ("GET", b"/o-list"):
            scope["raw_path"] = b"/o/"  # The Worker takes any other route for an invalid key.
            reason = "the Worker's proxy has only /o/<key> and GET /o-list"
        if method == "OPTIONS":
            scope["method"] = "POST"  # It refuses a preflight as it does any unknown method.
        scope["query_string"] = _IGNORED_PARAMETERS.sub(b"", scope["query_string"])
        scope["headers"] = _only(_REQUEST_HEADERS, scope["headers"])

        async def send_less(message: Message) -> None:
            if message["type"] == "http.response.start":
                if reason:
                    scope[REFUSAL_REASON] = reason
                is_read = is_object and method in ("GET", "HEAD") and message["status"] == 200
                names = _OBJECT_HEADERS if is_read else _REPLY_HEADERS
                message["headers"] = _only(names, message["headers"])
            await send(message)

        return await app(scope, receive, send_less)

    return worker


def _only(
    names: re.Pattern[bytes], headers: list[tuple[bytes, bytes]]
) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if names.fullmatch(name)]


class R2Store:
    """The Worker leaves it to R2 to reject a key with too many bytes."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @classmethod
    def over(cls, store: Store) -> Store:
        return cast(Store, cls(store))

    def __getattr__(self, name: str) -> object:
        return getattr(self._store, name)

    async def write(self, key: str, *arguments: Any) -> str | None:
        if len(key.encode()) > MAX_KEY_BYTES:
            raise BackendError(f"R2 holds no key of over {MAX_KEY_BYTES:,} bytes")
        return await self._store.write(key, *arguments)
