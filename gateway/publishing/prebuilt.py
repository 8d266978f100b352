"""Publishing files as they are."""

import uuid

from gateway.publishing.artifact import Artifact
from gateway.publishing.build import Source, publish
from gateway.publishing.operations import Receipt, Site
from gateway.publishing.progress import Progress, silently
from gateway.site.records import CONTRACT, Operation


def new_operation(expected_revision: int) -> Operation:
    return Operation(contract=CONTRACT, id=str(uuid.uuid4()), expected_revision=expected_revision)


def prebuilt(artifact: Artifact, title: str | None = None) -> Source:
    return Source("prebuilt", artifact, f"sha256:{artifact.digest}", title)


async def publish_artifact(
    site: Site, operation: Operation, artifact: Artifact, progress: Progress = silently
) -> Receipt:
    """For a process that holds both the files and the proxy's secret."""

    async def source() -> Source:
        return prebuilt(artifact)

    request = {"operation": operation.model_dump(), "artifact": artifact.digest}
    return await publish(site, operation, request, source, progress)
