"""Making an old version live again. Its files are still stored, so only records are written."""

from typing import Any

from gateway.concurrency import together
from gateway.errors import Problem, PublishError
from gateway.publishing.build import release
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import Receipt, StoredArtifact
from gateway.publishing.commit.versions import Version
from gateway.site.keys import artifact_prefix
from gateway.site.records import Operation


async def restore(
    builder: Builder, version: Version, operation: Operation, request: Any, label: str | None
) -> Receipt:
    site, old = builder.site, version.site
    label = label or f"Restore of version {version.number}"
    record = version.record.model_copy(update={"action": "restore", "label": label})
    attempt = await site.begin("publish", operation, request)
    if attempt.needs_build:
        live, ledger = await together(builder.versions.of(attempt.state.head), site.ledger())
        if ledger.has_expired(version.number):
            raise expired(version)
        await _check_whole(builder, version, live)
        builder.check_trust(record.kind, await builder.snapshot_of(version))
        await site.spend("publishes")
        facts = StoredArtifact(
            **old.model_dump(by_alias=False, include=set(StoredArtifact._fields))
        )
        index = version.index and version.index.model_copy(update={"epoch": ledger.epoch})
        provenance = builder.signed(version.provenance.inherited())
        new = release.NewVersion(facts, record, provenance, index)
        await release.prepare(site, attempt, live, new, ledger.epoch, [version.number])
    return await attempt.commit()


def expired(version: Version) -> PublishError:
    message = f"Version {version.number} has expired, and its files are no longer kept"
    return PublishError(Problem.VERSION_EXPIRED, message)


async def _check_whole(builder: Builder, version: Version, live: Version | None) -> None:
    """A bucket's own rules, or a mistake, may have removed what Sitegate would keep."""
    site, index = version.site, version.index
    if index:
        is_whole = await builder.packs.check(
            index, {*live.index.packs} if live and live.index else ()
        )
    else:
        keys = await builder.site.namespace.records.keys(artifact_prefix(site.key8, site.digest))
        is_whole = len(keys) >= max(1, site.files)
    if not is_whole:
        message = f"Files of version {version.number} have been removed from the store"
        raise PublishError(Problem.STORAGE_INVALID, message)
