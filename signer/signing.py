"""Grants to signed URLs, and signed requests back to grants."""

import hashlib
import hmac
import re
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode

from itsdangerous import HMACAlgorithm

from signer.errors import Code, Refusal
from signer.grants import ABSENT, MAX_LIST_KEYS, Condition, Grant
from signer.keys import is_key

MIN_SECRET_LENGTH = 32
MAX_LIFETIME = 3600

Query = Mapping[str, str]

_HMAC = HMACAlgorithm(hashlib.sha256)
_INTEGER = re.compile(r"[0-9]{1,15}")
# Unusable terms become a condition that no grant accepts, so that refusals keep their order.
_MALFORMED = Condition("")


class Signer:
    """Signs with the first secret, and accepts any of them, so that secrets can be rotated."""

    def __init__(self, secret: str, *previous: str, clock: Callable[[], float] = time.time) -> None:
        if any(len(each) < MIN_SECRET_LENGTH for each in (secret, *previous)):
            raise ValueError(f"a signing secret needs at least {MIN_SECRET_LENGTH} characters")
        self._secrets = [each.encode() for each in (secret, *previous)]
        self._clock = clock

    def expiry(self, lifetime: int = 300) -> int:
        if not 1 <= lifetime <= MAX_LIFETIME:
            raise ValueError(f"a grant lasts from 1 to {MAX_LIFETIME} seconds")
        return int(self._clock()) + lifetime

    def sign(self, grant: Grant, **unsigned: str | int) -> str:
        """The path and query of the request that `grant` permits."""
        query: dict[str, str | int] = {"exp": grant.expires}
        if grant.action in ("LIST", "COPY", "COLLECT"):
            path = f"/o-{grant.action.lower()}"
            query["prefix"] = grant.target
        else:
            path = f"/o/{quote(grant.target, safe='')}"
        if grant.max_bytes is not None:
            query["max"] = grant.max_bytes
        if condition := grant.condition:
            query |= {"v": 2, "condition": condition.name, "etag": condition.identity or ""}
        if grant.condition or grant.sha256:
            query["sha256"] = grant.sha256
        query["sig"] = _signature(self._secrets[0], grant)
        return f"{path}?{urlencode(unsigned | query)}"

    def verify(self, method: str, key: str, query: Query) -> Grant:
        """The grant of a request to `/o/<key>`, or the first refusal that applies."""
        expires = self._expires(query)
        if method not in ("GET", "HEAD", "PUT", "DELETE"):
            raise Refusal(Code.METHOD_NOT_ALLOWED if is_key(key) else Code.INVALID_KEY)
        max_bytes = _integer(query.get("max")) if method == "PUT" else None
        terms = (_condition(query), query.get("sha256", "")) if "v" in query else (None, "")
        return self._authorize(Grant(method, key, expires, max_bytes, *terms), query)

    def verify_list(self, method: str, query: Query) -> tuple[Grant, int, str]:
        """The grant, `limit` and `after` of a request to `/o-list`."""
        grant = Grant("LIST", query.get("prefix", ""), self._expires(query))
        limit, after = _integer(query.get("limit")), query.get("after", "")
        if not limit or limit > MAX_LIST_KEYS or (after and not is_key(after)):
            raise Refusal(Code.INVALID_LIST)
        if method != "GET":
            raise Refusal(Code.METHOD_NOT_ALLOWED)
        return self._authorize(grant, query), limit, after

    def verify_copy(self, method: str, query: Query) -> Grant:
        """The grant of a request to `/o-copy`. Its digest still has to be held against the body."""
        return self._verify_post("COPY", method, query)

    def verify_collect(self, method: str, query: Query) -> Grant:
        """The same for `/o-collect`."""
        return self._verify_post("COLLECT", method, query)

    def _verify_post(self, action: str, method: str, query: Query) -> Grant:
        expires = self._expires(query)
        grant = Grant(action, query.get("prefix", ""), expires, sha256=query.get("sha256", ""))
        if method != "POST":
            raise Refusal(Code.METHOD_NOT_ALLOWED)
        return self._authorize(grant, query)

    def _expires(self, query: Query) -> int:
        expires = _integer(query.get("exp"))
        if expires is None or not 1 <= expires - int(self._clock()) <= MAX_LIFETIME:
            raise Refusal(Code.EXPIRED)
        return expires

    def _authorize(self, grant: Grant, query: Query) -> Grant:
        offered = query.get("sig", "")
        if not offered.isascii() or not any(
            hmac.compare_digest(offered, _signature(secret, grant)) for secret in self._secrets
        ):
            raise Refusal(Code.FORBIDDEN)
        grant.check_policy()
        return grant


def _signature(secret: bytes, grant: Grant) -> str:
    return _HMAC.get_signature(secret, grant.signed_text).hex()


def _integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None


def _condition(query: Query) -> Condition:
    match query["v"], query.get("condition"), query.get("etag", ""):
        case "2", "absent", "":
            return ABSENT
        case "2", "match", identity:
            return Condition(identity)
    return _MALFORMED
