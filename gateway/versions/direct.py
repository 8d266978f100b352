"""Records read and written in a store itself, with no proxy in between."""

from collections.abc import AsyncIterable

from gateway.concurrency import in_chunks
from gateway.errors import BackendError, InvalidRecord
from gateway.site.keys import HEAD, INDEX, JOURNAL, LAYOUT, LEDGER, PACK, PLAN, POINTER, Address
from gateway.site.ledger import LayoutName, LayoutRecord
from gateway.site.records import Record
from gateway.storage.store import Attributes, Entry, Store, sha256_of
from gateway.versions.records import Check, Records, no_check
from signer import ABSENT, Condition, StoredObject

_PAGE = 1000
JSON = Attributes("application/json", {})
BINARY = Attributes("application/octet-stream", {})


class StoreRecords(Records):
    """Also does what no signature may: it lists sizes and times, replaces and deletes."""

    def __init__(self, store: Store, is_bucket: bool = False) -> None:
        self.store = store
        self.is_bucket = is_bucket

    async def get(self, key: str, max_bytes: int) -> StoredObject | None:
        if (stored := await self.store.read(key)) is None:
            return None
        identity, size, attributes = stored.info
        if size > max_bytes:
            raise InvalidRecord(key, f"it has over {max_bytes:,} bytes")
        return StoredObject(await stored.body(), identity, *attributes)

    async def get_range(self, key: str, start: int, stop: int) -> bytes | None:
        try:
            stored = await self.store.read(key, range(start, stop))
        except BackendError:
            # A store also fails a read that starts past the end.
            if (info := await self.store.stat(key)) and info.size <= start:
                return b""
            raise
        return await stored.body() if stored else None

    def peek(self, key: str, span: range) -> bytes | None:
        return self.store.peek(key, span)

    async def _measure(self, key: str) -> tuple[int, str, str] | None:
        if (stored := await self.store.read(key)) is None:
            return None
        stored.verify(key, sha256 := await sha256_of(stored))
        return stored.info.size, sha256, stored.info.attributes.content_type

    async def keys(self, prefix: str, limit: int | None = None) -> list[str]:
        if limit:
            return list(await self.store.keys(prefix, limit))
        return [entry.key for entry in await self.entries(prefix)]

    async def entries(self, prefix: str) -> list[Entry]:
        entries: list[Entry] = []
        while True:
            page = await self.store.entries(prefix, _PAGE, entries[-1].key if entries else "")
            entries += page
            if len(page) < _PAGE:
                return entries

    async def folders(self, prefix: str) -> list[str]:
        """Lists the names of the folders that start with `prefix`, skipping over large ones."""
        start, after, names = prefix.rfind("/") + 1, "", set()
        while True:
            page = await self.store.entries(prefix, _PAGE, after)
            for entry in page:
                name, slash, _ = entry.key[start:].partition("/")
                after = entry.key
                if slash:
                    names.add(name)
                    after = f"{prefix[:start]}{name}/\U0010fffd"  # sorts after any real file
            if len(page) < _PAGE:
                return sorted(names)
            after = max(after, page[-1].key)

    async def sites(self, key8: str = "") -> list[Address]:
        """Lists every site that has any record or upload, in one namespace or in all."""
        found: set[tuple[str, ...]] = set()
        for template in (HEAD, POINTER, LEDGER):
            found.update(
                filter(None, map(template.parse, await self.keys(template.prefix() + key8)))
            )
        for template in (PACK, INDEX, PLAN, JOURNAL):
            for owner in await self.folders(template.prefix() + key8):
                found.update(
                    (owner[:8], slug) for slug in await self.folders(template.prefix(owner))
                )
        return [Address(*each) for each in sorted(found)]

    async def has_sites(self) -> bool:
        return bool(await self.keys(HEAD.prefix(), 1) or await self.keys(POINTER.prefix(), 1))

    async def layout(self) -> LayoutName:
        """Returns the layout. With no record, a bucket of only flat sites may be a Worker's."""
        if record := await self.read(LAYOUT, LayoutRecord):
            return record.layout
        is_flat = (
            self.is_bucket and await self.has_sites() and not await self.keys(INDEX.prefix(), 1)
        )
        return "worker" if is_flat else "packed"

    async def swap(
        self, key: str, record: Record, condition: Condition | None, check: Check = no_check
    ) -> Condition | None:
        await check()
        return await self.write(key, in_chunks(record.encode()), JSON, condition)

    async def upload(
        self, key: str, body: AsyncIterable[bytes], size: int, content_type: str, sha256: str = ""
    ) -> bool:
        return await self.write(key, body, Attributes(content_type, {}), ABSENT) is not None

    async def write(
        self,
        key: str,
        body: AsyncIterable[bytes],
        attributes: Attributes,
        condition: Condition | None,
    ) -> Condition | None:
        """Stores any bytes, with the result of `swap`."""
        async with self.store.spool() as spool:
            async for chunk in body:
                await spool.add(chunk)
            await spool.finish()
            identity = await self.store.write(key, spool, attributes, condition)
        return Condition(identity) if identity else None

    async def delete(self, key: str) -> None:
        await self.store.delete(key)

    async def compact(self, erase: bool) -> None:
        await self.store.compact(erase)
