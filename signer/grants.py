"""A grant is everything that one signature permits. A malformed one cannot be constructed."""

import re
from dataclasses import dataclass

from signer.errors import Code, Refusal
from signer.keys import Writes, area_of, is_key, is_prefix

MAX_OBJECT_BYTES = 64 * 2**20
MAX_LIST_KEYS = 512

IDENTITY = re.compile(r'"[a-zA-Z0-9-]{1,128}"')
SHA256 = re.compile(r"[0-9a-f]{64}")

# These actions post a body whose digest is signed, and work within one namespace.
_POSTED = {
    "COPY": (re.compile(r"s/[a-z0-9]{8}/"), Code.INVALID_COPY),
    "COLLECT": (re.compile(r"pack/[a-z0-9]{8}/"), Code.INVALID_COLLECT),
}


@dataclass(frozen=True, slots=True)
class Condition:
    """Write only over the object with this identity or, with None, only where there is none."""

    identity: str | None

    @property
    def name(self) -> str:
        return "absent" if self.identity is None else "match"


ABSENT = Condition(None)


@dataclass(frozen=True, slots=True)
class Grant:
    action: str  # GET, HEAD, PUT or DELETE of a key; LIST, COPY or COLLECT under a prefix
    target: str
    expires: int  # Unix seconds
    max_bytes: int | None = None
    condition: Condition | None = None
    sha256: str = ""  # of the request's body

    def __post_init__(self) -> None:
        _check_target(self.action, self.target)
        if self.action not in ("GET", "HEAD", "PUT", "DELETE", "LIST", *_POSTED):
            raise Refusal(Code.METHOD_NOT_ALLOWED)
        if not self._cap_is_valid():
            raise Refusal(Code.INVALID_MAX)
        if not self._terms_are_valid():
            is_posted = self.action in _POSTED
            raise Refusal(_POSTED[self.action][1] if is_posted else Code.INVALID_CONDITION)

    def _cap_is_valid(self) -> bool:
        if self.action != "PUT":
            return self.max_bytes is None
        # A pack of the largest single file still needs room for its table of contents.
        limit = MAX_OBJECT_BYTES + (2**20 if area_of(self.target).streamed else 0)
        return self.max_bytes is not None and 0 <= self.max_bytes <= limit

    def _terms_are_valid(self) -> bool:
        has_digest = SHA256.fullmatch(self.sha256) is not None
        if self.condition is None:
            return has_digest if self.action in _POSTED else self.sha256 == ""
        identity, area = self.condition.identity, area_of(self.target)
        return (
            self.action == "PUT"
            and (identity is None or IDENTITY.fullmatch(identity) is not None)
            and (has_digest or (self.sha256 == "" and (area.presigned or area.streamed)))
        )

    @property
    def signed_text(self) -> bytes:
        """The action comes first and no field holds a newline, so no two grants share a text."""
        cap = "" if self.max_bytes is None else self.max_bytes
        lines = [self.action, self.target, self.expires, cap]
        if self.condition:
            lines += [2, self.condition.name, self.condition.identity or "", self.sha256]
        elif self.action in _POSTED:
            lines += [self.sha256]
        return "\n".join(map(str, lines)).encode()

    def check_policy(self) -> None:
        """Refuse what not even the secret's holder may do."""
        area = area_of(self.target)
        if self.action == "PUT":
            if self.condition is None and area.writes is Writes.CONDITIONAL:
                raise Refusal(Code.CONDITIONAL_WRITE_REQUIRED)
            if self.condition != ABSENT and area.writes is Writes.ONCE:
                permanent = self.condition is None and not area.deletable
                raise Refusal(
                    Code.CONDITIONAL_WRITE_REQUIRED if permanent else Code.IMMUTABLE_WRITE_REQUIRED
                )
        elif self.action == "DELETE":
            if area.writes is Writes.SAME_BYTES:
                raise Refusal(Code.SHARED_ARTIFACT_RETAINED)
            if not area.deletable:
                raise Refusal(Code.CONDITIONAL_WRITE_REQUIRED)
            if self.target.endswith("/"):
                raise Refusal(Code.PREFIX_DELETE_REFUSED)


def _check_target(action: str, target: str) -> None:
    if action == "LIST":
        if not is_prefix(target):
            raise Refusal(Code.INVALID_LIST)
    elif action in _POSTED:
        namespace, code = _POSTED[action]
        if not namespace.fullmatch(target):
            raise Refusal(code)
    # A prefix DELETE is well formed, so that the policy can say why it is refused.
    elif not (is_prefix(target) if action == "DELETE" else is_key(target)):
        raise Refusal(Code.INVALID_KEY)
