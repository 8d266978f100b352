"""Strict mode undoes every way in which Sitegate's proxy differs from the Worker's.

`docs/worker.md` describes the differences, and `tests/emulator/test_strict.py` holds both modes
to them. What the Worker has is listed, so a later addition to Sitegate is off without a change.
"""

import re
from dataclasses import replace

import httpx
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from gateway.app import Gateway
from gateway.emulator.sites import refusal_of_visits
from gateway.proxy.app import REFUSAL_REASON, refuse
from gateway.site.keys import KEY8, SLUG, Address
from gateway.web import REFUSAL, Headers, response_with
from signer import Code, Grant, Refusal, Signer
from signer.keys import AREAS, MAX_KEY_BYTES, MAX_KEY_UNITS, Policy, Writes
from signer.signing import Query

_SHARED = ("sites", "cap", "ops", "ns", "up", "m", "tok", "dev", "q")
WORKER_POLICY = Policy(
    areas={name: AREAS[name] for name in _SHARED} | {"s": replace(AREAS["s"], writes=Writes.ANY)},
    forbidden=re.compile(r"\.\.|[\x00\ud800-\udfff]"),
    max_key_bytes=3 * MAX_KEY_UNITS,  # The Worker counts only UTF-16 units.
    allows_final_slash=True,
    min_cap=1,
)

_PUBLIC_PATH = re.compile(f"/p(?:/({KEY8})/({SLUG}))?(?:/|$)".encode())
_OBJECT_PATH = re.compile(rb"/o/([^%]|%[0-9a-fA-F]{2})*")
_IGNORED_PARAMETERS = re.compile(rb"(^|&)after=[^&]*")
_REQUEST_HEADERS = re.compile(rb"host|content-(type|length)|transfer-encoding|x-meta-.*")
_FRAMING_HEADERS = re.compile(rb"content-length|transfer-encoding")
_REPLY_HEADERS = re.compile(rb"content-(type|length)")
_OBJECT_HEADERS = re.compile(rb"content-(type|length)|cache-control|etag|x-object-etag|x-meta-.*")


class WorkerSigner(Signer):
    def verify(self, method: str, key: str, query: Query) -> Grant:
        """Verifies, and fails a key that R2 refuses. The Worker catches that only in a PUT."""
        grant = super().verify(method, key, query)
        if len(key.encode()) > MAX_KEY_BYTES:
            why = f"R2 holds no key of over {MAX_KEY_BYTES:,} bytes"
            raise Refusal(Code.PUT_FAILED, why) if method == "PUT" else HTTPException(500, why)
        return grant


async def as_the_worker(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    """Hides from the proxy what the Worker ignores, and from the client what it does not send."""
    method, path = scope["method"], _normalized(scope["raw_path"])
    if public := _PUBLIC_PATH.match(path):
        refused = None
        if public[1] and method in ("GET", "HEAD"):
            address = Address(public[1].decode(), public[2].decode())
            refused = await refusal_of_visits(gateway.storage, address, strict=True)
        return await (refuse(scope, refused) if refused else gateway.app)(scope, receive, send)

    is_object, reasons = _OBJECT_PATH.fullmatch(path), {}
    if not is_object and (method, path) != ("GET", b"/o-list"):
        path = b"/o/"  # The Worker takes anything else for an invalid key.
        reasons["invalid_key"] = "the Worker has only /o/<key>, with any % escaped, and GET /o-list"
    headers = _only(_REQUEST_HEADERS, scope["headers"])
    if method == "PUT" and not _only(_FRAMING_HEADERS, headers):
        headers.append((b"content-length", b"%d" % 2**48))
        reasons["too_large"] = "the Worker refuses a PUT with no body and no Content-Length"
    if method == "OPTIONS":
        scope["method"] = "POST"  # It refuses a preflight as it does any unknown method.
    query = _IGNORED_PARAMETERS.sub(b"", scope["query_string"])
    scope.update(raw_path=path, query_string=query, headers=headers)

    async def send_less(message: Message) -> None:
        if message["type"] == "http.response.start":
            scope[REFUSAL_REASON] = reasons.get(scope[REFUSAL], scope.get(REFUSAL_REASON))
            is_read = is_object and method in ("GET", "HEAD") and message["status"] == 200
            names = _OBJECT_HEADERS if is_read else _REPLY_HEADERS
            message["headers"] = _only(names, message["headers"])
        await send(message)

    try:
        await gateway.app(scope, receive, send_less)
    except HTTPException as error:
        scope[REFUSAL_REASON] = error.detail
        await response_with(500, b"text/plain", b"Internal Server Error")(scope, receive, send_less)


def _normalized(path: bytes) -> bytes:
    """Resolves backslashes and dot segments, as a URL parser does before the Worker sees a path."""
    plain = re.sub("%2[eE]", ".", path.decode()).replace("\\", "/")
    ending = "/" if plain.endswith(("/.", "/..")) else ""  # httpx would drop it.
    return httpx.URL(f"http://worker/{plain[1:]}{ending}").raw_path


def _only(names: re.Pattern[bytes], headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if names.fullmatch(name)]
