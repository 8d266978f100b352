"""Typed records in storage. An invalid one is an error, and is never repaired by guessing."""

from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from pydantic import ValidationError

from gateway.concurrency import retry_while_busy
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.site.records import MAX_RECORD_BYTES, Record, decode
from signer import ABSENT, Code, Condition, OutcomeUnknown, Refusal, StorageClient

R = TypeVar("R", bound=Record)

Check = Callable[[], Awaitable[None]]  # raises if what follows must not happen

_INVALID = (Code.TOO_LARGE, Code.INVALID_SITE_METADATA, Code.INVALID_SITE_HEAD)


async def no_check() -> None:
    pass


class Versioned(NamedTuple, Generic[R]):
    record: R | None
    unchanged: Condition  # holds for as long as the key stays as it was read


class Records:
    def __init__(self, storage: StorageClient, max_bytes: int = MAX_RECORD_BYTES) -> None:
        self.storage = storage
        self._max_bytes = max_bytes

    async def read(self, key: str, model: type[R]) -> R | None:
        return (await self.read_versioned(key, model)).record

    async def read_versioned(self, key: str, model: type[R]) -> Versioned[R]:
        return await self.read_with(
            key, lambda body: model.from_wire(decode(body, self._max_bytes))
        )

    async def read_with(self, key: str, parse: Callable[[bytes], R]) -> Versioned[R]:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Storage cannot be read"):
            try:
                if stored := await self.storage.get(key, max_bytes=self._max_bytes):
                    return Versioned(parse(stored.body), Condition(stored.identity))
            except (Refusal, ValidationError) as error:
                if isinstance(error, Refusal) and error.code not in _INVALID:
                    raise
                raise invalid(key) from error
        return Versioned(None, ABSENT)

    async def keys(self, prefix: str) -> list[str]:
        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Storage cannot be listed"):
            return [key async for key in self.storage.keys(prefix)]

    async def swap(
        self, key: str, record: Record, condition: Condition | None, check: Check = no_check
    ) -> bool:
        """Whether the write was acknowledged. If not, it was refused or its reply was lost.

        `check` comes just before the write, also after a wait for a busy proxy.
        """

        async def put() -> None:
            await check()
            body = record.encode()
            await self.storage.put(key, body, condition=condition, content_type="application/json")

        with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{key} cannot be written"):
            try:
                await retry_while_busy(put)
            except (Refusal, OutcomeUnknown) as error:
                if isinstance(error, Refusal) and error.code is Code.ARTIFACT_COLLECTED:
                    message = "The files have been collected: publish them with a new operation"
                    raise PublishError(Problem.UPLOAD_MISSING, message) from error
                if isinstance(error, Refusal) and error.code is not Code.PRECONDITION_FAILED:
                    raise
                return False
        return True

    async def create(self, key: str, record: R) -> R:
        """Write a key once, and return the record that won: this one, or an earlier one."""
        if await self.swap(key, record, ABSENT):
            return record
        if winner := await self.read(key, type(record)):
            return winner
        raise PublishError(Problem.STORAGE_UNAVAILABLE, f"Storage failed to write {key}")

    async def overwrite(self, key: str, record: Record) -> None:
        if not await self.swap(key, record, None):
            raise PublishError(Problem.STORAGE_UNAVAILABLE, f"Storage failed to write {key}")

    async def ensure(self, key: str, record: R) -> R:
        """As `create`, but a repeat writes nothing."""
        return await self.read(key, type(record)) or await self.create(key, record)


def invalid(key: str) -> PublishError:
    return PublishError(Problem.STORAGE_INVALID, f"The stored record {key} is invalid")
