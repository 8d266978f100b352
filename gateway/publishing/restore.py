"""Making an old version live again. Its artifact is still stored, so only records are written."""

from contextlib import aclosing
from typing import Any

from gateway.publishing.build import Builder
from gateway.publishing.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.operations import Built, Receipt, State
from gateway.publishing.versions import Version
from gateway.site.address import artifact_prefix
from gateway.site.records import Operation


async def restore(
    builder: Builder, version: Version, operation: Operation, request: Any, label: str | None
) -> Receipt:
    old = version.site
    label = label or f"Restore of version {version.number}"
    makeup = version.makeup.model_copy(update={"action": "restore", "label": label})

    async def build(_: State) -> Built:
        await _check_kept(builder, version)
        await builder.spend("publishes")
        await builder.versions.save(operation.id, old.digest, makeup)
        return Built(**old.model_dump(by_alias=False, include=set(Built._fields)))

    await builder.check_trust_in(version)
    return await builder.site.publish(operation, request, build)


async def _check_kept(builder: Builder, version: Version) -> None:
    """Sitegate removes no artifact, but a bucket's own rules may have."""
    prefix = artifact_prefix(version.site.key8, version.site.digest)
    with storage_failure_is(Problem.STORAGE_UNAVAILABLE, "Storage cannot be listed"):
        async with aclosing(builder.site.namespace.storage.keys(prefix)) as keys:
            if await anext(keys, None) is None:
                message = f"The files of version {version.number} have been removed from the store"
                raise PublishError(Problem.STORAGE_INVALID, message)
