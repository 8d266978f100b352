"""The log of requests to the proxy, and the faults that a test asks them to meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from starlette.types import Scope

from gateway.proxy.app import ACTIONS_BY_PATH, parse_query
from gateway.web import decode_path

Mode = Literal["before", "lost_reply", "slow", "busy", "weak_etag"]
MODES: tuple[Mode, ...] = get_args(Mode)

Method = Annotated[
    Literal["GET", "HEAD", "PUT", "DELETE", "LIST", "COPY", "COLLECT", "*"],
    BeforeValidator(lambda method: str(method).upper()),
]
Seconds = Annotated[float, Field(ge=0, le=10**9)]

_REQUESTS_SHOWN = 20


@dataclass(slots=True)
class LoggedRequest:
    """One request to the proxy. A listing's method is `LIST`, and its key is its prefix."""

    method: str
    key: str
    condition: str | None  # "absent" or "match" for a conditional write.
    status: int | None = None  # None until the gateway has answered.
    error: str | None = None
    reason: str | None = None
    etag: str | None = None
    fault: Mode | None = None

    @classmethod
    def of(cls, scope: Scope) -> Self | None:
        """Returns None for a request that is not meant for the proxy."""
        path, query = scope["raw_path"], parse_query(scope["query_string"])
        if method := ACTIONS_BY_PATH.get(path):
            return cls(method, query.get("prefix", ""), None)
        if not path.startswith(b"/o/"):
            # A signed request to another path shows that the client has a wrong base URL.
            return cls(scope["method"], decode_path(path), None) if "sig" in query else None
        is_conditional = "v" in query and query.get("condition") in ("absent", "match")
        condition = query["condition"] if is_conditional else None
        return cls(scope["method"], decode_path(path.removeprefix(b"/o/")), condition)

    def __str__(self) -> str:
        condition = f" if {self.condition}" if self.condition else ""
        refusal = f" {self.error}" if self.error else ""
        reason = f": {self.reason}" if self.reason else ""
        fault = f" [{self.fault}]" if self.fault else ""
        status = self.status or "no answer yet"
        return f"{self.method} {self.key!r}{condition} -> {status}{refusal}{reason}{fault}"


class Fault(BaseModel):
    """Lets `skip` matching requests pass, and then fails the next `times` of them."""

    model_config = ConfigDict(strict=True, extra="forbid")

    method: Method
    key: str
    mode: Mode
    times: Annotated[int, Field(ge=1)] = 1
    skip: Annotated[int, Field(ge=0)] = 0
    seconds: Seconds = 1  # how long a slow request is held

    _matched: int = 0

    @property
    def fired(self) -> bool:
        return self._matched > self.skip

    def strikes(self, request: LoggedRequest) -> bool:
        """Counts the request if it matches, and says whether it is one of those to fail."""
        # A bracket stands for itself, since real keys hold names such as `[slug].js`.
        glob = self.key.replace("[", "[[]")
        if self.method not in ("*", request.method) or not fnmatchcase(request.key, glob):
            return False
        self._matched += 1
        return self.skip < self._matched <= self.skip + self.times

    def __str__(self) -> str:
        skipped = f", after skipping {self.skip}" if self.skip else ""
        return f"{self.mode} on {self.method} {self.key!r}{skipped}"


class UnfiredFault(AssertionError):
    """A test asked for a fault that no request met, so it has not tested what it meant to."""

    def __init__(self, faults: Sequence[Fault], requests: Sequence[LoggedRequest]) -> None:
        lines = [f"This fault never fired: {fault}" for fault in faults]
        lines.append("The last requests were:" if requests else "The proxy got no request.")
        lines += [f"  {request}" for request in requests[-_REQUESTS_SHOWN:]]
        super().__init__("\n".join(lines))
