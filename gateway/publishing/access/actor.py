"""Who is asking, what they may do, and their share of a worker.

Anyone can register many tokens, so self-registered tokens share one pool, and the operator's
tokens have another that strangers cannot use up.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
Scope = Literal["sites:read", "draft:write", "preview:write", "publish:write"]

# `publish:write` includes `preview:write`, which older releases could not read in a record.
OWNER_SCOPES: frozenset[Scope] = frozenset({"sites:read", "draft:write", "publish:write"})


@dataclass(frozen=True)
class Actor:
    namespace: Namespace
    digest: str  # This is the token in use, which need not be the namespace's first.
    trusted: bool  # A trusted token may publish HTML and scripts, and has no quota.
    role: Role = "owner"
    scopes: frozenset[Scope] = OWNER_SCOPES
    label: str | None = None
    site: str | None = None  # If this is a slug, the token has no rights to any other.

    @property
    def holder(self) -> Holder:
        """A stranger's members count as the stranger, who could otherwise multiply its share."""
        return Holder(self.digest[:16] if self.trusted else self.namespace.key8, self.trusted)

    @property
    def may_publish(self) -> bool:
        return "publish:write" in self.scopes

    @property
    def may_read_every_site(self) -> bool:
        return "sites:read" in self.scopes and self.site is None

    def require(self, scope: Scope) -> None:
        if not (scope in self.scopes or (scope == "preview:write" and self.may_publish)):
            wider = " or publish:write" if scope == "preview:write" else ""
            raise PublishError(Problem.FORBIDDEN, f"The token lacks the scope {scope}{wider}")

    def require_site(self, slug: str | None) -> None:
        """None stands for the namespace as a whole."""
        if self.site not in (None, slug):
            raise PublishError(Problem.FORBIDDEN, f"The token is only for the site {self.site!r}")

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
