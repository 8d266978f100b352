"""Making an old version live again. Its artifact is still stored, so only records are written."""

from contextlib import aclosing
from typing import Any

from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import Receipt, StoredArtifact
from gateway.publishing.commit.versions import Version
from gateway.site.keys import artifact_prefix
from gateway.site.records import Operation


async def restore(
    builder: Builder, version: Version, operation: Operation, request: Any, label: str | None
) -> Receipt:
    old = version.site
    label = label or f"Restore of version {version.number}"
    record = version.record.model_copy(update={"action": "restore", "label": label})

    await builder.check_may_restore(version)
    attempt = await builder.site.begin("publish", operation, request)
    if attempt.needs_build:
        await _check_kept(builder, version)
        await builder.site.spend("publishes")
        await builder.versions.save(operation.id, old.digest, record)
        facts = old.model_dump(by_alias=False, include=set(StoredArtifact._fields))
        await attempt.prepare(StoredArtifact(**facts))
    return await attempt.commit()


async def _check_kept(builder: Builder, version: Version) -> None:
    """Sitegate removes no artifact, but a bucket's own rules may have."""
    prefix = artifact_prefix(version.site.key8, version.site.digest)
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Storage cannot be listed"):
        async with aclosing(builder.site.namespace.storage.keys(prefix)) as keys:
            if await anext(keys, None) is None:
                message = f"The files of version {version.number} have been removed from the store"
                raise PublishError(Problem.STORAGE_INVALID, message)
