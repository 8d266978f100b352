"""Collecting what the sites of a namespace share: flat artifacts, and the records beside them."""

from collections.abc import Container
from dataclasses import dataclass, field

from gateway.concurrency import for_each
from gateway.maintenance.gc.deletion_marks import Mark
from gateway.maintenance.gc.run import Run
from gateway.maintenance.inventory import entries_under, folders_under, keys_under, read_with
from gateway.maintenance.site_history import History, Journals
from gateway.publishing.actions.draft import Pin
from gateway.publishing.commit.history import AnyHead
from gateway.publishing.commit.operations import Intent
from gateway.publishing.commit.versions import VersionRecord
from gateway.site.keys import (
    ARTIFACT_FILE,
    CONTENT,
    HEAD,
    JOURNAL,
    MANIFEST,
    POINTER,
    VERSION,
    Address,
    site_decided_by,
)
from gateway.site.records import Head, parse_pointer
from gateway.storage.store import Entry, Store


async def sites_in(store: Store, key8: str) -> list[Address]:
    """Every site that has a head, an operation or an upload."""
    heads = map(site_decided_by, await keys_under(store, HEAD.prefix(key8)))
    slugs = {address.slug for address in heads if address}
    owners = await folders_under(store, f"ops/{key8}")
    areas = (f"{area}/{key8}/" for area in ("pack", "index", "plan"))
    for prefix in (*areas, *map(JOURNAL.prefix, owners)):
        slugs.update(await folders_under(store, prefix))
    return [Address(key8, slug) for slug in sorted(slugs)]


async def record_of(journals: Journals, head: AnyHead) -> VersionRecord | None:
    """An outside API server's version has none."""
    if isinstance(head, Head) and head.site:
        key = VERSION(head.owner_digest, head.slug, head.operation.id, head.site.digest)
        return await journals.record(key, VersionRecord)
    return None


async def artifacts_of(journals: Journals, head: AnyHead) -> set[str]:
    """The digests of what a version serves, and of the same files without their snippets."""
    assert head.site
    record = await record_of(journals, head)
    return {head.site.digest, *((record.source, record.build) if record else ())}


@dataclass
class Needs:
    artifacts: dict[str, set[str]] = field(default_factory=dict)  # It has their sites' slugs.
    contents: set[str | None] = field(default_factory=set)

    def add(self, slug: str, *digests: str) -> None:
        for digest in digests:
            self.artifacts.setdefault(digest, set()).add(slug)


async def scan(run: Run, journals: Journals, key8: str) -> Needs:
    """If anything cannot be read this raises, since it might name any artifact."""
    needs, headed = Needs(), set()
    for address in await sites_in(run.store, key8):
        # A restore stores its version record and then reads the ledger, so the ledger comes first.
        ledger = await run.ledger(address)
        history = await journals.history(address)
        headed |= {address} if history.head else set()
        kept = list(history.kept(ledger))
        needs.add(address.slug, *(head.site.digest for head in kept if head.site))
        for owner in history.owners:
            await _add_records(run, journals, (owner, address.slug), history, kept, needs)
    for key in await keys_under(run.store, POINTER.prefix(key8)):
        site = site_decided_by(key)
        if site and site not in headed:  # A head hides a pointer for good.
            digest, _ = await read_with(run.store, key, parse_pointer)
            needs.add(site.slug, *filter(None, [digest]))
    return needs


async def _add_records(
    run: Run,
    journals: Journals,
    site: tuple[str, str],
    history: History,
    kept: list[AnyHead],
    needs: Needs,
) -> None:
    """Adds what version records and pinned drafts name."""
    committed = {each.operation.id for each in history.committed.values() if isinstance(each, Head)}
    wanted = {(h.operation.id, h.site.digest) for h in kept if isinstance(h, Head) and h.site}

    async def could_commit(operation: str, entry: Entry) -> bool:
        if operation in committed:
            return False
        if intent := await journals.record(JOURNAL(*site, operation, "intent"), Intent):
            return intent.operation.expected_revision >= history.revision
        return not run.is_past_grace(entry.written_at)  # A draft is pinned before the intent.

    async def add(entry: Entry) -> None:
        if (fields := VERSION.parse(entry.key)) is None:
            return
        operation, name = fields[2:]
        if not ((operation, name) in wanted or await could_commit(operation, entry)):
            return
        if name == "draft":
            pin = await journals.record(entry.key, Pin)
            needs.contents.add(pin.snapshot if pin else None)
        elif record := await journals.record(entry.key, VersionRecord):
            needs.add(site[1], name, record.source, record.build)
            needs.contents |= {record.snapshot, record.report}

    await for_each(await entries_under(run.store, VERSION.prefix(*site)), add)


async def collect_artifacts(
    run: Run, journals: Journals, key8: str, only: Container[str] | None = None
) -> list[Mark]:
    """Returns the marks of the unneeded artifacts that another collector is deleting."""
    digests = await folders_under(run.store, ARTIFACT_FILE.prefix(key8))
    marks = {
        digest: Mark(run.store, key8, digest, run.clock)
        for digest in digests
        if only is None or digest in only
    }
    if not marks:
        return []
    needs = await scan(run, journals, key8)
    marks = {digest: mark for digest, mark in marks.items() if digest not in needs.artifacts}
    due = {}
    for digest, mark in zip(marks, await for_each(marks.values(), Mark.read), strict=True):
        if mark.is_leased:
            continue
        if mark.state != "marked" and not run.dry_run and not await mark.become("marked"):
            continue
        if run.is_past_grace(mark.since if mark.state == "marked" else run.clock()):
            due[digest] = mark
        else:
            files = await entries_under(run.store, mark.prefix)
            run.report.waiting_bytes += sum(file.size for file in files)
    for mark in await _still_unneeded(run, journals, key8, due):
        if run.dry_run:
            await run.remove(await entries_under(run.store, mark.prefix))
        else:
            await mark.delete_artifact(run)
    return [mark for mark in marks.values() if mark.is_leased]


async def _still_unneeded(
    run: Run, journals: Journals, key8: str, due: dict[str, Mark]
) -> list[Mark]:
    """Only a scan that begins after the marks were read is sure to see what their heads missed."""
    needs = await scan(run, journals, key8) if due else Needs()
    return [mark for digest, mark in due.items() if digest not in needs.artifacts]


async def collect_records(run: Run, journals: Journals, key8: str) -> None:
    """Removes the manifests and the contents that no version needs."""
    old = [
        entry
        for template in (MANIFEST, CONTENT)
        for entry in await entries_under(run.store, template.prefix(key8))
        if run.is_past_grace(entry.written_at)
    ]
    if not old:
        return
    needs = await scan(run, journals, key8)

    def is_unneeded(key: str) -> bool:
        if manifest := MANIFEST.parse(key):
            return manifest[2] not in needs.artifacts
        content = CONTENT.parse(key)
        return content is not None and content[1] not in needs.contents

    # A manifest's index vouches for its pages, so it goes before them.
    dead = [entry for entry in old if is_unneeded(entry.key)]
    await run.remove([entry for entry in dead if entry.key.endswith("/index.json")])
    await run.remove([entry for entry in dead if not entry.key.endswith("/index.json")])


async def collect_uploads(run: Run, prefix: str) -> None:
    """No version refers to an upload, so only the grace keeps one."""
    entries = await entries_under(run.store, prefix)
    await run.remove([entry for entry in entries if run.is_past_grace(entry.written_at)])
