"""Each artifact's rules, compiled once."""

import asyncio
import logging

from cachetools import LRUCache

from gateway.public.flights import Flights
from gateway.site.rule_files import MAX_FILE_BYTES
from gateway.site.rules import NO_RULES, RULE_FILES, Rules
from gateway.storage.store import Store

_READ_SECONDS = 45
_ENTRY_BYTES = 300

log = logging.getLogger(__name__)


class RuleCache:
    def __init__(self, store: Store, budget: int) -> None:
        self._store = store
        self._flights = Flights[Rules](_READ_SECONDS)
        self._rules = LRUCache[str, Rules](
            budget, lambda rules: min(budget, _ENTRY_BYTES + rules.weight)
        )

    async def get(self, artifact: str) -> Rules:
        """A store error is raised, and is never taken for the absence of rules."""
        return self._rules.get(artifact) or await self._flights.join(
            artifact, lambda: self._load(artifact)
        )

    async def _load(self, artifact: str) -> Rules:
        bodies = await asyncio.gather(*(self._read(artifact + name) for name in RULE_FILES))
        rules = NO_RULES
        if any(bodies):
            rules = await asyncio.to_thread(Rules, dict(zip(RULE_FILES, bodies, strict=True)))
        if rules.faults:
            log.error(
                "%s is served without its bad rules. The first: %s", artifact, rules.faults[0]
            )
        self._rules[artifact] = rules
        return rules

    async def _read(self, key: str) -> bytes:
        """No more than it takes to see that the file is too large."""
        body = b""
        if stored := await self._store.read(key):
            async for chunk in stored.chunks():
                if len(body := body + chunk) > MAX_FILE_BYTES:
                    break
        return body
