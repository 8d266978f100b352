"""Publishing files as they are."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from gateway.publishing.artifact import Artifact
from gateway.publishing.build import Builder
from gateway.publishing.operations import Receipt, Site
from gateway.publishing.progress import Progress, silently
from gateway.publishing.rendering import RenderQueue
from gateway.publishing.snapshots import Json
from gateway.publishing.sources import Source
from gateway.site.records import CONTRACT, Operation


def new_operation(expected_revision: int) -> Operation:
    return Operation(contract=CONTRACT, id=str(uuid.uuid4()), expected_revision=expected_revision)


def prebuilt(artifact: Artifact, title: str | None = None) -> Source:
    return Source("prebuilt", artifact, f"sha256:{artifact.digest}", title)


async def publish_artifact(
    site: Site,
    operation: Operation,
    artifact: Artifact,
    progress: Progress = silently,
    *,
    keep_assets: Sequence[str] = (),
    scratch: Path | None = None,
    label: str | None = None,
) -> Receipt:
    """For a process that holds both the files and the proxy's secret."""

    async def source() -> Source:
        return prebuilt(artifact)

    request: Json = {"operation": operation.model_dump(), "artifact": artifact.digest}
    if keep_assets:
        request["keepAssets"] = list(keep_assets)
    builder = Builder(site, trusted=True, renders=RenderQueue(scratch), progress=progress)
    return await builder.publish(operation, request, source, keep_assets, label)
