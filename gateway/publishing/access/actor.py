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
from gateway.site.events import Author
from gateway.site.keys import Sites
from gateway.site.version import SNIPPETS, Json, SourceKind


class Tenant(NamedTuple):
    """Whoever has one share of a worker."""

    name: str = ""
    trusted: bool = False


ID_DIGITS = 16  # A token's id is this many digits of its digest.
OPERATOR = Author(id=None, label="operator")


class Shares:
    def __init__(self, what: str, *, trusted: int, untrusted: int) -> None:
        self._refusal = f"Too many {what} are under way: try again soon"
        self._by_trust = {True: FairShare(trusted), False: FairShare(untrusted)}

    def hold(self, tenant: Tenant, units: int = 1) -> AbstractContextManager[None]:
        busy = PublishError(Problem.BUSY, self._refusal)
        return self._by_trust[tenant.trusted].hold(tenant.name, units, busy)


Role = Literal["owner", "member"]
Scope = Literal["sites:read", "draft:write", "preview:write", "publish:write"]

# `publish:write` includes `preview:write`.
OWNER_SCOPES: frozenset[Scope] = frozenset({"sites:read", "draft:write", "publish:write"})


@dataclass(frozen=True)
class Actor:
    namespace: Namespace
    digest: str  # of the token in use, or empty for the operator
    trusted: bool  # may publish HTML and scripts, and has no quota
    role: Role = "owner"
    scopes: frozenset[Scope] = OWNER_SCOPES
    label: str | None = None
    site: str | None = None  # the only slug that the token has rights to, if any

    @property
    def tenant(self) -> Tenant:
        """Returns whose share it uses. A stranger's members would otherwise multiply its own."""
        return Tenant(self.digest[:16] if self.trusted else self.namespace.key8, self.trusted)

    @property
    def may_publish(self) -> bool:
        return "publish:write" in self.scopes

    @property
    def author(self) -> Author:
        return Author(id=self.digest[:ID_DIGITS], label=self.label) if self.digest else OPERATOR

    @property
    def reach(self) -> Sites:
        """Returns the sites that a list may show. Only the operator can have no namespace."""
        if self.site:
            return self.namespace.address(self.site)
        return (self.namespace.key8,) if self.namespace.key8 else ()

    def may_show(self, kind: SourceKind, snapshot: Json) -> bool:
        """Whether it may publish such a version. Another API server has made its own checks."""
        return self.trusted or not (kind == "prebuilt" or snapshot.get(SNIPPETS))

    def has(self, scope: Scope) -> bool:
        return scope in self.scopes or (scope == "preview:write" and self.may_publish)

    def require(self, scope: Scope) -> None:
        if not self.has(scope):
            wider = " or publish:write" if scope == "preview:write" else ""
            raise PublishError(Problem.FORBIDDEN, f"The token lacks the scope {scope}{wider}")

    def require_site(self, slug: str | None) -> None:
        """Refuses a token that is only for another site. None stands for the whole namespace."""
        if self.site not in (None, slug):
            raise PublishError(Problem.FORBIDDEN, f"The token is only for the site {self.site!r}")

    def require_ownership(self) -> None:
        if self.role != "owner":
            raise PublishError(Problem.FORBIDDEN, "Only the namespace's owner may do this")

    def require_trust(self) -> None:
        if not self.trusted:
            raise PublishError(
                Problem.MARKDOWN_ONLY,
                "This token publishes Markdown only, without HTML or snippets. The operator makes "
                "one that publishes anything, with `sitegate token create`",
            )

    def require_trust_for(self, kind: SourceKind, snapshot: Json) -> None:
        if not self.may_show(kind, snapshot):
            self.require_trust()
