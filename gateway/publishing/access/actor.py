"""Who is asking, what they may do, and their share of a worker.

Anyone can register many tokens, so self-registered tokens share one pool, and the operator's
tokens have another that strangers cannot use up.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from gateway.concurrency import FairShare
from gateway.errors import Problem, PublishError
from gateway.publishing.namespace import Namespace


class Holder(NamedTuple):
    name: str = ""
    trusted: bool = False


OPERATOR = Holder(trusted=True)


class Shares:
    def __init__(self, what: str, *, trusted: int, untrusted: int) -> None:
        self._refusal = f"Too many {what} are under way: try again soon"
        self._by_trust = {True: FairShare(trusted), False: FairShare(untrusted)}

    def hold(self, holder: Holder, units: int = 1) -> AbstractContextManager[None]:
        busy = PublishError(Problem.BUSY, self._refusal)
        return self._by_trust[holder.trusted].hold(holder.name, units, busy)


Role = Literal["owner", "member"]
Scope = Literal["sites:read", "draft:write", "publish:write"]

ALL_SCOPES: frozenset[Scope] = frozenset(get_args(Scope))


@dataclass(frozen=True)
class Actor:
    namespace: Namespace
    digest: str  # This is the token in use, which need not be the namespace's first.
    trusted: bool  # A trusted token may publish HTML and scripts, and has no quota.
    role: Role = "owner"
    scopes: frozenset[Scope] = ALL_SCOPES
    label: str | None = None

    @property
    def holder(self) -> Holder:
        """A stranger's members count as the stranger, who could otherwise multiply its share."""
        return Holder(self.digest[:16] if self.trusted else self.namespace.key8, self.trusted)

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise PublishError(Problem.FORBIDDEN, f"The token lacks the scope {scope}")

    def require_ownership(self) -> None:
        if self.role != "owner":
            raise PublishError(Problem.FORBIDDEN, "Only the namespace's owner may do this")

    def require_trust(self) -> None:
        if not self.trusted:
            raise markdown_only()


def markdown_only() -> PublishError:
    return PublishError(
        Problem.MARKDOWN_ONLY,
        "This token publishes Markdown only, without HTML or snippets. The operator makes one "
        "that publishes anything, with `sitegate token create`",
    )
