"""A limited resource that no one user can take all of."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class FairShare:
    """An owner may hold up to half of what the other owners leave free, so some is always left.

    An owner that holds nothing may take anything that fits, so that a large request is not refused
    while there is room for it. Nobody waits: a request that does not fit raises `refusal` at once.
    """

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._held = Counter[str]()

    @contextmanager
    def hold(self, owner: str, units: int, refusal: Exception) -> Iterator[None]:
        held = self._held[owner]
        if units > self._free or (held and 2 * (held + units) > self._free + held):
            raise refusal
        self._add(owner, units)
        try:
            yield
        finally:
            self._add(owner, -units)

    def _add(self, owner: str, units: int) -> None:
        self._free -= units
        self._held[owner] += units
        if not self._held[owner]:
            del self._held[owner]
