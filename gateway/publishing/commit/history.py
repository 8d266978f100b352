"""The heads that a site has had. Only the present head and the receipts say what was committed.

Receipts are filed by operation id. So that a page of history costs the same however long the
history is, whoever replaces a head also notes its id under its revision, in `history/`. That note
is a hint. Where it is absent or wrong, as after another API server's write, all receipts are read.
"""

from collections.abc import AsyncGenerator
from functools import partial

from gateway.concurrency import for_each, together
from gateway.publishing.namespace import Namespace
from gateway.publishing.records import invalid
from gateway.site.keys import HISTORY, JOURNAL
from gateway.site.records import V1, Head, OperationId, Record, SiteRecord

AnyHead = Head | SiteRecord


class Replaced(Record):
    v: V1
    head: OperationId | SiteRecord  # a v1 head has no receipt, so it is kept whole


class History:
    def __init__(self, namespace: Namespace, slug: str) -> None:
        self._records = namespace.records
        self._site = (namespace.owner, slug)

    def journal_key(self, operation_id: str, record: str) -> str:
        return JOURNAL(*self._site, operation_id, record)

    async def keep(self, head: AnyHead) -> None:
        """Must be done before `head` is replaced. Idempotent."""
        note = Replaced(v=1, head=head.operation.id if isinstance(head, Head) else head)
        noting = self._records.create(self._note_key(head.revision), note)
        if isinstance(head, SiteRecord):
            await noting
            return
        key = self.journal_key(head.operation.id, "receipt")
        receipt, _ = await together(self._records.create(key, head), noting)
        if receipt != head:
            raise invalid(key)

    async def receipt(self, operation_id: str) -> Head | None:
        head = await self._records.read(key := self.journal_key(operation_id, "receipt"), Head)
        if head and (head.owner_digest, head.slug, head.operation.id) != (
            *self._site,
            operation_id,
        ):
            raise invalid(key)
        return head

    async def back_from(self, present: AnyHead, start: int, batch: int) -> AsyncGenerator[AnyHead]:
        """Revision `start` and those before it. Nothing is known of any before a v1 head."""
        for top in range(min(start, present.revision), 0, -batch):
            revisions = range(top, max(top - batch, 0), -1)
            heads = await for_each(revisions, partial(self._noted, present))
            for revision, head in zip(revisions, heads, strict=True):
                if head is None:
                    for receipt in await self._receipts_back_from(revision):
                        yield receipt
                    return
                yield head
                if isinstance(head, SiteRecord):
                    return

    async def _noted(self, present: AnyHead, revision: int) -> AnyHead | None:
        if revision == present.revision:
            return present
        if (note := await self._read_note(revision)) is None:
            return None
        head = await self.receipt(note.head) if isinstance(note.head, str) else note.head
        return head if head and head.revision == revision else None

    async def _receipts_back_from(self, start: int) -> list[AnyHead]:
        keys = await self._records.keys(JOURNAL.prefix(*self._site))
        ids = (
            fields[2] for fields in map(JOURNAL.parse, keys) if fields and fields[3] == "receipt"
        )
        receipts = filter(None, await for_each(ids, self.receipt))
        heads: list[AnyHead] = [head for head in receipts if head.revision <= start]
        heads.sort(key=lambda head: head.revision, reverse=True)
        if heads and (note := await self._read_note(heads[-1].revision - 1)):
            heads += [note.head] if isinstance(note.head, SiteRecord) else []
        return heads

    async def _read_note(self, revision: int) -> Replaced | None:
        return await self._records.read(self._note_key(revision), Replaced)

    def _note_key(self, revision: int) -> str:
        return HISTORY(*self._site, revision)
