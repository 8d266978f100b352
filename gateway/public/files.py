"""The interface to a version's files and rules, which packed and flat versions both implement."""

import asyncio
import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Container, Hashable, Sequence
from typing import Any

from gateway.public.cache import Cache, Loaded, Loads
from gateway.site.index import Predecessor
from gateway.site.lookup import candidate_pairs
from gateway.site.rules import MAX_FILE_BYTES, NO_RULES, RULE_FILES, Rules
from gateway.site.version import SourceKind

ENTRY_BYTES = 1000  # Python takes about this much for an object here and its place in the cache.

_CHUNK_BYTES = 2**20

log = logging.getLogger(__name__)


class File(ABC):
    """One path of a version, without its bytes."""

    __slots__ = ("content_type", "path", "size")

    path: str
    size: int
    content_type: str

    @property
    @abstractmethod
    def key(self) -> str:
        """Names the bytes: files with the same key have the same ones."""

    @abstractmethod
    def tag(self) -> bytes:
        """Returns a strong entity tag, without its quotes."""

    @abstractmethod
    async def read(self, span: range) -> bytes:
        """Reads a span. It raises `BackendError` rather than return other bytes."""

    def peek(self) -> bytes | None:
        """Returns the whole file, if that takes no waiting."""
        return None

    async def chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, self.size, _CHUNK_BYTES):
            yield await self.read(range(start, min(start + _CHUNK_BYTES, self.size)))

    async def sha256(self) -> str:
        digest = hashlib.sha256()
        async for chunk in self.chunks():
            await asyncio.to_thread(digest.update, chunk)
        return digest.hexdigest()


# A file, the path at which it is served, and whether its name matched in letter case too.
Found = tuple[File, str, bool]


class Files(ABC):
    """One version's files. A lookup raises `NotLoaded` for whatever it would have to wait for."""

    is_indexed: bool  # Looking for a file that is not there costs no read of the store.
    weight = ENTRY_BYTES
    predecessors: Sequence[Predecessor] = ()
    replaced: Container[str] = ()  # the `path_hash` of each asset that it took the place of
    kind: SourceKind = "foreign"

    def __init__(self, name: str, cache: Cache[Any], rules_key: Hashable | None) -> None:
        self._name = name
        self._cache = cache
        self._rules_key = rules_key

    @abstractmethod
    def namesakes(self, path: str, loaded: Loaded) -> Sequence[File]:
        """Returns the file at `path`, and any that are known to differ from it only in letter case.

        The rule files are never among them.
        """

    def file(self, path: str, loaded: Loaded) -> File | None:
        for file in self.namesakes(path, loaded):
            if file.path == path:
                return file
        return None

    def find(self, path: str, loaded: Loaded) -> Found | None:
        """Returns the first candidate that exists, or else the only one in another case."""
        near: list[Found] = []
        for name, home in candidate_pairs(path):
            for file in self.namesakes(name, loaded):
                if file.path == name:
                    return file, home, True
                near.append((file, home, False))
        return near[0] if len(near) == 1 else None

    def rules(self, path: str, loaded: Loaded) -> Rules:
        """Returns the rules. If they have to be read, what `path` needs is read beside them."""
        if (key := self._rules_key) is None:
            return NO_RULES
        rules: Rules = self._cache.get(key) or self._cache.need(
            key, loaded, {key: self._load_rules, **self._loads_for(path)}
        )
        return rules

    @abstractmethod
    def preload(self) -> None:
        """Starts to read what would let a miss be answered without the store."""

    @abstractmethod
    def _loads_for(self, path: str) -> Loads[object]:
        """Returns the reads that a lookup of `path` is likely to need."""

    @abstractmethod
    def _rule_file(self, name: str) -> AsyncIterator[bytes]:
        """Yields a rule file's bytes, or nothing if the version has no such file."""

    async def _load_rules(self) -> Rules:
        """Compiles the rules. A store error is raised, and never taken for their absence."""
        bodies = await asyncio.gather(*map(self._read_rule_file, RULE_FILES))
        rules = NO_RULES
        if any(bodies):
            rules = await asyncio.to_thread(Rules, dict(zip(RULE_FILES, bodies, strict=True)))
        if faults := rules.faults:
            log.error("%s is served without its bad rules. The first: %s", self._name, faults[0])
        self._cache.put(self._rules_key, rules, ENTRY_BYTES + any(bodies) * rules.weight)
        return rules

    async def _read_rule_file(self, name: str) -> bytes:
        """Reads a rule file, but no further than it takes to see that it is too large."""
        body = b""
        async for chunk in self._rule_file(name):
            if len(body := body + chunk) > MAX_FILE_BYTES:
                break
        return body
