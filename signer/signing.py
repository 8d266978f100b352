"""The signer turns a grant into a signed URL, and a signed request back into its grant."""

import hmac
import re
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode

from signer.errors import Code, Refusal
from signer.grants import ABSENT, MAX_LIST_KEYS, PREFIX_ROUTES, Condition, Grant
from signer.keys import POLICY, Policy

MIN_SECRET_LENGTH = 32
MAX_LIFETIME = 3600

Query = Mapping[str, str]

_INTEGER = re.compile(r"[0-9]{1,15}")
# Unusable terms become a condition that no grant accepts, so that refusals keep their order.
_MALFORMED = Condition("")


class Signer:
    """Signs with the first secret, and accepts any of them, so that secrets can be rotated."""

    def __init__(
        self,
        secret: str,
        *previous: str,
        clock: Callable[[], float] = time.time,
        policy: Policy = POLICY,
    ) -> None:
        if any(len(each) < MIN_SECRET_LENGTH for each in (secret, *previous)):
            raise ValueError(f"a signing secret needs at least {MIN_SECRET_LENGTH} characters")
        # Copying a keyed HMAC is quicker than keying one for each request.
        self._macs = [hmac.new(each.encode(), digestmod="sha256") for each in (secret, *previous)]
        self.clock = clock
        self._policy = policy

    def expiry(self, lifetime: int = 300) -> int:
        if not 1 <= lifetime <= MAX_LIFETIME:
            raise ValueError(f"a grant lasts from 1 to {MAX_LIFETIME} seconds")
        return int(self.clock()) + lifetime

    def sign(self, grant: Grant, **unsigned: str | int) -> str:
        """Returns the path and query of the request that `grant` permits."""
        query: dict[str, str | int] = {"exp": grant.expires}
        if path := PREFIX_ROUTES.get(grant.action):
            query["prefix"] = grant.target
        else:
            path = f"/o/{quote(grant.target, safe='')}"
        if grant.max_bytes is not None:
            query["max"] = grant.max_bytes
        if condition := grant.condition:
            query |= {"v": 2, "condition": condition.name, "etag": condition.identity or ""}
        if grant.condition or grant.sha256:
            query["sha256"] = grant.sha256
        query["sig"] = _signature(self._macs[0], grant.signed_text)
        return f"{path}?{urlencode(unsigned | query)}"

    def verify(self, method: str, key: str, query: Query) -> Grant:
        """Returns the grant of a request to `/o/<key>`, or raises its first refusal."""
        expires = self._expires(query)
        action = "" if method in PREFIX_ROUTES else method  # Those actions are not methods.
        max_bytes = _integer(query.get("max")) if method == "PUT" else None
        terms = (_condition(query), query.get("sha256", "")) if "v" in query else (None, "")
        grant = Grant(action, key, expires, max_bytes, *terms, policy=self._policy)
        return self._authorize(grant, query)

    def verify_list(self, method: str, query: Query) -> tuple[Grant, int, str]:
        """Returns the grant, `limit` and `after` of a request to `/o-list`."""
        grant = Grant("LIST", query.get("prefix", ""), self._expires(query), policy=self._policy)
        limit, after = _integer(query.get("limit")), query.get("after", "")
        if not limit or limit > MAX_LIST_KEYS or (after and self._policy.key_fault(after)):
            raise Refusal(Code.INVALID_LIST, f"limit is 1 to {MAX_LIST_KEYS}, and after is a key")
        if method != "GET":
            raise Refusal(Code.METHOD_NOT_ALLOWED, "a listing takes GET")
        return self._authorize(grant, query), limit, after

    def verify_post(self, action: str, method: str, query: Query) -> Grant:
        """Returns the grant of a COPY or a COLLECT. The caller must hold the body to its digest."""
        expires = self._expires(query)
        grant = Grant(action, query.get("prefix", ""), expires, sha256=query.get("sha256", ""))
        if method != "POST":
            raise Refusal(Code.METHOD_NOT_ALLOWED, "this route takes POST")
        return self._authorize(grant, query)

    def _expires(self, query: Query) -> int:
        if (expires := _integer(query.get("exp"))) is None:
            raise Refusal(Code.EXPIRED, "exp is missing, or is not a whole number of Unix seconds")
        if not 1 <= (left := expires - int(self.clock())) <= MAX_LIFETIME:
            raise Refusal(Code.EXPIRED, f"exp is {left} s ahead, and must be 1 to {MAX_LIFETIME}")
        return expires

    def _authorize(self, grant: Grant, query: Query) -> Grant:
        offered, text = query.get("sig", ""), grant.signed_text
        for mac in self._macs:
            if offered.isascii() and hmac.compare_digest(offered, _signature(mac, text)):
                grant.check_policy()
                return grant
        raise Refusal(Code.FORBIDDEN, f"sig is not the HMAC of {text.decode()!r}")


def _signature(keyed: hmac.HMAC, text: bytes) -> str:
    mac = keyed.copy()
    mac.update(text)
    return mac.hexdigest()


def _integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None


def _condition(query: Query) -> Condition:
    match query["v"], query.get("condition"), query.get("etag", ""):
        case "2", "absent", "":
            return ABSENT
        case "2", "match", identity:
            return Condition(identity)
    return _MALFORMED
