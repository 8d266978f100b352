"""A visitor's request, in the terms of one site."""

from dataclasses import dataclass

from starlette.types import Scope

from gateway.site.address import Address

# A 200 or 304 depends on the method, the path and these, and on nothing else in the request.
DECIDING_HEADERS = frozenset(
    [b"host", b"accept-encoding", b"if-match", b"if-none-match", b"if-range", b"range"]
)


@dataclass(slots=True)
class Visit:
    address: Address
    root: str  # where the site is: its `/p/…/` path, or `/` at an origin of its own
    path: str | None  # decoded, from the root; None if even the root's slash is missing
    scope: Scope
    headers: dict[bytes, bytes]

    @property
    def shares_origin(self) -> bool:
        return self.root != "/"


def deciding_headers(scope: Scope) -> dict[bytes, bytes]:
    headers: dict[bytes, bytes] = {}
    for name, value in scope["headers"]:
        if name in DECIDING_HEADERS:
            headers[name] = b"%s, %s" % (headers[name], value) if name in headers else value
    return headers
