"""A grant is everything that one signature permits. A malformed one cannot be constructed."""

import re
from dataclasses import dataclass, field

from signer.errors import Code, Refusal
from signer.keys import POLICY, Policy, Writes

MAX_OBJECT_BYTES = 64 * 2**20
MAX_LIST_KEYS = 512

IDENTITY = re.compile(r'"[a-zA-Z0-9-]{1,128}"')
SHA256 = re.compile(r"[0-9a-f]{64}")

PREFIX_ROUTES = {"LIST": "/o-list", "COPY": "/o-copy", "COLLECT": "/o-collect"}
# These actions post a body whose digest is signed, and work within one namespace.
_POSTED = {
    "COPY": (re.compile(r"s/[a-z0-9]{8}/"), Code.INVALID_COPY),
    "COLLECT": (re.compile(r"pack/[a-z0-9]{8}/"), Code.INVALID_COLLECT),
}
_CONDITION_RULE = (
    "a conditional request is a PUT with v=2, the body's sha256 in lowercase hex, and either "
    "condition=absent with an empty etag, or condition=match with a strong etag in its quotes"
)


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
    """GET, HEAD, PUT and DELETE have a key as their target, and the other actions a prefix."""

    action: str
    target: str
    expires: int  # in Unix seconds
    max_bytes: int | None = None
    condition: Condition | None = None
    sha256: str = ""  # of the request's body
    policy: Policy = field(default=POLICY, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._check_target()
        if self.action not in ("GET", "HEAD", "PUT", "DELETE", *PREFIX_ROUTES):
            raise Refusal(Code.METHOD_NOT_ALLOWED, "a key takes GET, HEAD, PUT or DELETE")
        self._check_cap()
        if not self._terms_are_valid():
            raise Refusal(Code.INVALID_CONDITION, _CONDITION_RULE)

    def _check_target(self) -> None:
        action, target = self.action, self.target
        if action in _POSTED:
            namespace, code = _POSTED[action]
            if not (namespace.fullmatch(target) and SHA256.fullmatch(self.sha256)):
                raise Refusal(code, f"it needs a prefix like {namespace.pattern}, and a sha256")
        # A DELETE of a prefix is well formed, so that the policy can say why it is refused.
        elif action in ("LIST", "DELETE"):
            if fault := self.policy.prefix_fault(target):
                raise Refusal(Code.INVALID_LIST if action == "LIST" else Code.INVALID_KEY, fault)
        elif fault := self.policy.key_fault(target):
            raise Refusal(Code.INVALID_KEY, fault)

    def _check_cap(self) -> None:
        if self.action == "PUT":
            # A pack of the largest single file still needs room for its table of contents.
            most = MAX_OBJECT_BYTES + (2**20 if self.policy.area_of(self.target).streamed else 0)
            if self.max_bytes is None or not self.policy.min_cap <= self.max_bytes <= most:
                raise Refusal(Code.INVALID_MAX, f"max is from {self.policy.min_cap} to {most}")
        elif self.max_bytes is not None:
            raise Refusal(Code.INVALID_MAX, "only a PUT has a max")

    def _terms_are_valid(self) -> bool:
        if self.condition is None:
            return self.action in _POSTED or self.sha256 == ""
        has_digest = SHA256.fullmatch(self.sha256) is not None
        identity, area = self.condition.identity, self.policy.area_of(self.target)
        return (
            self.action == "PUT"
            and (identity is None or IDENTITY.fullmatch(identity) is not None)
            and (has_digest or (self.sha256 == "" and (area.presigned or area.streamed)))
        )

    @property
    def signed_text(self) -> bytes:
        """The lines to sign. No field holds a newline, so no two grants share a text."""
        cap = "" if self.max_bytes is None else self.max_bytes
        text = f"{self.action}\n{self.target}\n{self.expires}\n{cap}"
        if condition := self.condition:
            text += f"\n2\n{condition.name}\n{condition.identity or ''}\n{self.sha256}"
        elif self.action in _POSTED:
            text += f"\n{self.sha256}"
        return text.encode()

    def check_policy(self) -> None:
        """Refuses what not even the secret's holder may do."""
        area = self.policy.area_of(self.target)
        if self.action == "PUT":
            if self.condition is None and area.writes is Writes.CONDITIONAL:
                raise Refusal(Code.CONDITIONAL_WRITE_REQUIRED, "this key needs a signed condition")
            if self.condition != ABSENT and area.writes is Writes.ONCE:
                permanent = self.condition is None and not area.deletable
                raise Refusal(
                    Code.CONDITIONAL_WRITE_REQUIRED if permanent else Code.IMMUTABLE_WRITE_REQUIRED,
                    "this key is written once, with the signed condition absent",
                )
        elif self.action == "DELETE":
            if area.shared:
                raise Refusal(Code.SHARED_ARTIFACT_RETAINED, "other sites may use this artifact")
            if not area.deletable:
                raise Refusal(Code.CONDITIONAL_WRITE_REQUIRED, "this key can never be deleted")
            if self.target.endswith("/") and not self.policy.allows_final_slash:
                raise Refusal(Code.PREFIX_DELETE_REFUSED, "keys are deleted one at a time")
