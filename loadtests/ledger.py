"""What the load's own publishers did, against which every answer is judged."""

import hashlib
import math
import re
import time
from dataclasses import dataclass, field

_MARK = re.compile(rb"<!-- (\w+) -->")


def page(site: str, path: str, attempt: str) -> bytes:
    """Every byte depends on all three, so a mixed or cut body cannot pass."""
    filler = hashlib.sha256(f"{site} {path} {attempt}".encode()).hexdigest()
    return f"<!-- {attempt} -->{f'<p>{filler}</p>' * 56}".encode()


@dataclass
class Attempt:
    revision: int  # that it would become
    won: bool | None = None  # None while its publisher has no answer
    served: bool = False


@dataclass
class SiteLedger:
    path: str
    attempts: dict[str, Attempt] = field(default_factory=dict)
    committed_at: dict[int, float] = field(default_factory=dict)  # by revision

    def settle(self, name: str, *, won: bool) -> str | None:
        """Record a publisher's answer. Returns the violation, if there is one."""
        attempt = self.attempts[name]
        attempt.won = won
        if not won:
            return "served a revision that was never committed" if attempt.served else None
        if attempt.revision in self.committed_at:
            return "lost update: two publishers won one revision"
        self.committed_at[attempt.revision] = time.monotonic()
        return None

    def judge(self, path: str, body: bytes, asked_at: float) -> str | None:
        """The violation in a visitor's page, if there is one."""
        name = match[1].decode() if (match := _MARK.match(body)) else ""
        attempt = self.attempts.get(name)
        if attempt is None or body != page(self.path, path, name):
            return "served bytes that nobody published there"
        attempt.served = True
        if attempt.won is False:
            return "served a revision that was never committed"
        # Through one gateway the bound is not 60 s but the next request.
        if asked_at > self.committed_at.get(attempt.revision + 1, math.inf):
            return "served a page that had been replaced before it was asked for"
        return None
