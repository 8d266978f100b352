"""Typed records over any way of reaching storage: the store itself, or the signed proxy."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from pydantic import ValidationError

from gateway.concurrency import swap_attempts
from gateway.errors import BackendError, DamagedObject, InvalidRecord
from gateway.site.artifact import ArtifactFile
from gateway.site.events import Logged
from gateway.site.keys import LAYOUT
from gateway.site.ledger import LayoutName, LayoutRecord
from gateway.site.records import Record
from signer import ABSENT, Condition, StoredObject
from signer.grants import MAX_OBJECT_BYTES

R = TypeVar("R", bound=Record)
L = TypeVar("L", bound=Logged)
Check = Callable[[], Awaitable[None]]  # raises if what follows must not happen


async def no_check() -> None:
    pass


class Versioned(NamedTuple, Generic[R]):
    record: R | None
    unchanged: Condition  # holds for as long as the key stays as it was read


class Records(ABC):
    """Reads and writes objects. An invalid record is an error, and is never repaired by guessing.

    Any method may raise `BackendError`. A read returns None only if the key is surely absent.
    """

    @abstractmethod
    async def get(self, key: str, max_bytes: int) -> StoredObject | None:
        """Reads a whole object. Raises `InvalidRecord` if it is larger than `max_bytes`."""

    @abstractmethod
    async def get_range(self, key: str, start: int, stop: int) -> bytes | None:
        """Reads as much of a range as the object has."""

    @abstractmethod
    async def _measure(self, key: str) -> tuple[int, str, str] | None:
        """Reads an object for its size, its SHA-256 and its content type."""

    @abstractmethod
    async def keys(self, prefix: str, limit: int | None = None) -> list[str]:
        """Lists the first keys that start with `prefix`, in order."""

    @abstractmethod
    async def swap(
        self, key: str, record: Record, condition: Condition | None, check: Check = no_check
    ) -> Condition | None:
        """Writes a record, and returns the condition for the next swap.

        Returns None if the write was not acknowledged: it was refused, or its reply was lost.
        `check` comes just before the write, also after any wait.
        """

    @abstractmethod
    async def upload(
        self, key: str, body: AsyncIterable[bytes], size: int, content_type: str, sha256: str = ""
    ) -> bool:
        """Creates an object of at most `size` bytes. Returns False if the key exists."""

    def peek(self, key: str, span: range) -> bytes | None:
        """Does what `Store.peek` does, if the store itself is at hand."""
        return None

    async def as_file(self, key: str, path: str) -> ArtifactFile | None:
        """Describes an object as a file, whose bytes are read again if they are needed."""

        async def fetch() -> bytes:
            if stored := await self.get(key, MAX_OBJECT_BYTES):
                return stored.body
            raise DamagedObject(f"{key} is missing")

        facts = await self._measure(key)
        return ArtifactFile(path, *facts, fetch) if facts else None

    async def read(self, key: str, model: type[R]) -> R | None:
        return (await self.read_versioned(key, model)).record

    async def read_versioned(self, key: str, model: type[R]) -> Versioned[R]:
        if (stored := await self.get(key, model.size_limit)) is None:
            return Versioned(None, ABSENT)
        try:
            return Versioned(model.decode(stored.body), Condition(stored.identity))
        except ValueError as error:
            raise InvalidRecord(key, fault_in(error)) from None

    async def create(self, key: str, record: R) -> R:
        """Writes a key once, and returns the record that won: this one, or an earlier one."""
        if await self.swap(key, record, ABSENT):
            return record
        if winner := await self.read(key, type(record)):
            return winner
        raise BackendError(f"Storage failed to write {key}")

    async def ensure(self, key: str, record: R) -> R:
        """Does what `create` does, but a repeat writes nothing."""
        return await self.read(key, type(record)) or await self.create(key, record)

    async def change(
        self, key: str, model: type[L], edit: Callable[[L], Awaitable[L]], check: Check = no_check
    ) -> L:
        """Replaces a record by compare-and-swap, and returns the result.

        `edit` is called again after a lost race or a lost reply, so it must be idempotent.
        """
        async for _ in swap_attempts():
            stored, unchanged = await self.read_versioned(key, model)
            old = stored or model()
            if (new := await edit(old)) == old:
                return old
            if old.event and old.event != new.event:
                await self.create(old.event.key, old.event)
            if await self.swap(key, new, unchanged, check):
                return new
        raise BackendError(f"{key} could not be changed: try again")

    async def layout(self) -> LayoutName:
        return (await self.read(LAYOUT, LayoutRecord) or LayoutRecord()).layout


def fault_in(error: ValueError) -> str:
    """Says what is wrong with a record, without repeating any of its values."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_input=False)[0]
    member = ".".join(map(str, first["loc"]))
    return f"{member!a:.100}: {first['msg']}" if member else first["msg"]
