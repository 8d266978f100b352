"""Listing what a store holds, and reading and writing its records."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from pydantic import ValidationError

from gateway.concurrency import Progress, for_each
from gateway.errors import DamagedObject
from gateway.site.records import Record
from gateway.storage.store import Attributes, Entry, Store
from signer import ABSENT, Condition, Refusal

T = TypeVar("T")
R = TypeVar("R")
M = TypeVar("M", bound=Record)

_PAGE = 1000
_JSON = Attributes("application/json", {})


async def entries_under(store: Store, prefix: str) -> list[Entry]:
    entries: list[Entry] = []
    while True:
        page = await store.entries(prefix, _PAGE, entries[-1].key if entries else "")
        entries += page
        if len(page) < _PAGE:
            return entries


async def keys_under(store: Store, prefix: str) -> list[str]:
    return [entry.key for entry in await entries_under(store, prefix)]


async def folders_under(store: Store, prefix: str) -> list[str]:
    """The names of the folders whose paths start with `prefix`. Large ones are not listed whole."""
    start, after, names = prefix.rfind("/") + 1, "", set()
    while True:
        page = await store.entries(prefix, _PAGE, after)
        for entry in page:
            name, slash, _ = entry.key[start:].partition("/")
            after = entry.key
            if slash:
                names.add(name)
                after = f"{prefix[:start]}{name}/\U0010fffd"  # This sorts after any real file.
        if len(page) < _PAGE:
            return sorted(names)
        after = max(after, page[-1].key)


async def read_with(
    store: Store, key: str, parse: Callable[[bytes], T]
) -> tuple[T | None, Condition]:
    """The record, and a condition that holds while it is unchanged. An invalid one is damage."""
    if (stored := await store.read(key)) is None:
        return None, ABSENT
    try:
        return parse(await stored.body()), Condition(stored.info.identity)
    except (Refusal, ValidationError):
        raise DamagedObject(f"{key} is invalid") from None


async def read_record(store: Store, key: str, model: type[M]) -> tuple[M | None, Condition]:
    return await read_with(store, key, partial(model.model_validate_json, by_name=False))


async def write_bytes(
    store: Store, key: str, body: bytes, attributes: Attributes, condition: Condition | None
) -> str | None:
    async with store.spool() as spool:
        await spool.add(body)
        await spool.finish()
        return await store.write(key, spool, attributes, condition)


async def swap(store: Store, key: str, record: Record, condition: Condition) -> Condition | None:
    """The condition for the next swap, or None if another writer was first."""
    identity = await write_bytes(store, key, record.encode(), _JSON, condition)
    return Condition(identity) if identity else None


async def run_stage(
    progress: Progress, stage: str, action: Callable[[T], Awaitable[R]], items: Sequence[T]
) -> list[R]:
    """Works on several items at once, and counts the progress in items."""
    advance = progress(stage, len(items))

    async def counted(item: T) -> R:
        result = await action(item)
        advance(1)
        return result

    return await for_each(items, counted)
