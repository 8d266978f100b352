"""Publishing an artifact as it is, from a process that holds the proxy's secret."""

import uuid

from gateway.publishing.artifact import Artifact
from gateway.publishing.operations import Built, Receipt, Site
from gateway.publishing.progress import Progress, silently
from gateway.publishing.upload import store_artifact
from gateway.site.records import CONTRACT, Operation, SiteRecord


def new_operation(expected_revision: int) -> Operation:
    return Operation(contract=CONTRACT, id=str(uuid.uuid4()), expected_revision=expected_revision)


async def publish_artifact(
    site: Site, operation: Operation, artifact: Artifact, progress: Progress = silently
) -> Receipt:
    async def build(live: SiteRecord | None) -> Built:
        await store_artifact(
            site.namespace.storage,
            site.namespace.key8,
            artifact,
            previous=live.digest if live else None,
            progress=progress,
        )
        digest = artifact.digest
        return Built(digest, f"sha256:{digest}", len(artifact.files), artifact.size)

    request = {"operation": operation.model_dump(), "artifact": artifact.digest}
    return await site.publish(operation, request, build)
