"""What a worker has only so much of, shared out so that no token can leave another without.

Anyone can register many tokens, so all of those together have an amount of their own, apart from
that of the operator's tokens.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from gateway.fair_share import FairShare
from gateway.publishing.errors import Problem, PublishError


class Holder(NamedTuple):
    name: str = ""
    trusted: bool = False


class Shares:
    def __init__(self, what: str, *, trusted: int, untrusted: int) -> None:
        self._refusal = f"Too many {what} are under way: try again soon"
        self._by_trust = {True: FairShare(trusted), False: FairShare(untrusted)}

    def hold(self, holder: Holder, units: int = 1) -> AbstractContextManager[None]:
        busy = PublishError(Problem.BUSY, self._refusal)
        return self._by_trust[holder.trusted].hold(holder.name, units, busy)
