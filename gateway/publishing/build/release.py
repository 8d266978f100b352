"""From a version's files to an index that the collector will respect, and a head that names it."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from gateway.concurrency import in_thread, together
from gateway.publishing.commit.operations import Attempt, Site, StoredArtifact
from gateway.publishing.commit.versions import Action, Version, VersionRecord, Versions, if_of_kind
from gateway.publishing.files.flat import store_artifact
from gateway.publishing.files.packs import Packs
from gateway.publishing.files.writer import PackWriter, check_admitted
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.index import (
    OPEN_TAB_SECONDS,
    Blob,
    Candidate,
    ContentName,
    Index,
    Predecessor,
    Role,
    index_id,
)
from gateway.site.keys import LAYOUT
from gateway.site.ledger import Base, Layout, Provenance
from gateway.site.rules import RULE_FILES

_MAX_PREDECESSORS = 32


@dataclass(frozen=True)
class NewVersion:
    artifact: StoredArtifact
    record: VersionRecord
    provenance: Provenance
    index: Index | None  # A flat version has none.


def new_version(
    index: Index,
    candidate: Candidate,
    totals: tuple[int, int],
    action: Action,
    label: str | None,
    provenance: Provenance,
) -> NewVersion:
    """`totals` are the number of served files, and their size."""
    record = VersionRecord(
        v=1,
        action=action,
        label=label,
        kind=candidate.kind,
        build=candidate.build,
        source=candidate.source,
        **{name: blob.sha256 for name, blob in index.contents.items()},
    )
    facts = (*totals, candidate.notes, candidate.skipped_assets, candidate.title)
    artifact = StoredArtifact(index.digest, candidate.source_digest, *facts)
    return NewVersion(artifact, record, provenance, index)


async def write_index(
    writer: PackWriter,
    digest: str,
    trees: Mapping[Role, Sequence[ArtifactFile]],
    contents: Mapping[ContentName, bytes],
    vault: str | None,
) -> Index:
    """Writes the pages and the contents. The index that names them is not stored yet."""
    files = dict(zip(trees, await writer.compacted([*trees.values()]), strict=True))
    pages, blobs = await writer.write_trees([*files.values()], [*contents.values()])

    def index() -> Index:
        extents = chain(
            blobs,
            (page.extent for page in chain(*pages)),
            *(f.extents for f in chain(*files.values())),
        )
        rule_files = (file for file in files["served"] if file.path in RULE_FILES)
        return Index(
            v=1,
            digest=digest,
            epoch=writer.epoch,
            trees=dict(zip(trees, pages, strict=True)),
            rule_files={file.path: Blob(file.sha256, file.extents) for file in rule_files},
            contents={
                name: Blob(at.sha256, (at,)) for name, at in zip(contents, blobs, strict=True)
            },
            packs=sorted({extent.pack for extent in extents}),
            vault=vault,
        )

    return await in_thread(index)


async def prepare(
    site: Site,
    attempt: Attempt,
    live: Version | None,
    version: NewVersion,
    epoch: int,
    bases: Collection[Base],
) -> None:
    """Stores a version's records, and then the head that is to name it.

    The version relies on packs of `epoch` or later, and on those of `bases`.
    """
    artifact, record, index = version.artifact, version.record, version.index
    head, versions = attempt.next_head(artifact), Versions(site)
    writes = [
        versions.save(head.operation.id, artifact.digest, record),
        versions.save_provenance(head, version.provenance),
    ]
    if index:
        own = {"revision": head.revision, "operation": head.operation.id}
        of_a_preview = {"expires_at": None, "candidate": None}
        index = index.model_copy(update=own | of_a_preview | {"predecessors": _predecessors(live)})
        writes.append(versions.save_index(index_id(head), index))
    await together(*writes)

    # These are read only now, so that whoever changes them afterwards finds the records above.
    ledger, layout = await together(site.ledger(), site.namespace.records.read(LAYOUT, Layout))
    check_admitted(ledger, epoch, bases)
    # A private site is never written flat, even if its password and the layout have crossed.
    if index and layout and layout.layout == "worker" and not ledger.password:
        await _write_flat(site, index, if_of_kind(live, record.kind))
    await attempt.prepare(head)


def _predecessors(live: Version | None) -> list[Predecessor]:
    if live is None:
        return []
    now, earlier = time.time(), live.index.predecessors if live.index else ()
    recent = (each for each in earlier if now - each.replaced_at < OPEN_TAB_SECONDS)
    replaced = Predecessor(live.number, live.site.digest, live.index_id, now)
    return [replaced, *recent][:_MAX_PREDECESSORS]


async def _write_flat(site: Site, index: Index, before: Version | None) -> None:
    namespace = site.namespace
    packs = Packs(namespace.storage, site.address)
    files = await packs.files(index.tree("served"))
    readable = (file._replace(source=partial(packs.body, file.extents)) for file in files)
    artifact, previous = await in_thread(Artifact, readable), before.site.digest if before else None
    await store_artifact(namespace.storage, namespace.key8, artifact, previous)
