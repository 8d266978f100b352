"""From a stored source to the artifact that is served, and the report on its quality.

An artifact's keys hold the digest of all its files, so every page is decorated before any is
stored. Meanwhile they are in files without a name, which not even a crash leaves behind.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from gateway.publishing import page_work
from gateway.publishing.artifact import Artifact, ArtifactFile, checked_artifact
from gateway.publishing.concurrency import off_loop
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.operations import Site
from gateway.publishing.page_work import Job, Outcome, Span
from gateway.publishing.records import invalid
from gateway.publishing.rendering import RenderQueue, in_child
from gateway.publishing.shares import Holder
from gateway.publishing.sources import Base
from gateway.publishing.upload import fetch, for_each_in_memory
from gateway.render.content import Content
from gateway.render.quality import QualityReport
from gateway.site import redirects
from gateway.site.address import artifact_prefix
from gateway.site.content_types import is_page

# Less work than this is done before a process would have started.
_THREAD_BYTES = 64 * 1024


@asynccontextmanager
async def decorated(
    site: Site, base: Base, content: Content, renders: RenderQueue, holder: Holder, max_bytes: int
) -> AsyncIterator[tuple[Artifact, QualityReport]]:
    """The changed pages can be read until the block ends. Other files must be copied."""
    files = base.source.artifact.files
    pages = [file for file in files if is_page(file.content_type) or file.path == redirects.FILE]
    async with renders.turn(holder):
        try:
            with (
                TemporaryFile(dir=renders.scratch) as source,
                TemporaryFile(dir=renders.scratch) as output,
            ):
                job = Job(
                    content,
                    own=base.source.kind == "rendered",
                    root=site.address.path,
                    paths=[file.path for file in files],
                    pages=await _download(site, base, pages, source),
                    issues=base.source.issues,
                    max_bytes=max_bytes,
                )
                outcome = await _run(job, source, output)
                yield await off_loop(_served, files, outcome, output), outcome.report
        except OSError as error:
            message = f"The server has no room to work on the pages: {error.strerror}"
            raise PublishError(Problem.STORAGE_UNAVAILABLE, message) from error


async def _download(
    site: Site, base: Base, pages: Sequence[ArtifactFile], target: IO[bytes]
) -> dict[str, Span]:
    prefix, spans, writing = artifact_prefix(site.address.key8, base.digest), {}, asyncio.Lock()

    async def download(page: ArtifactFile) -> None:
        key = prefix + page.path
        body = await fetch(site.namespace, key, page.path, if_absent=invalid(key))
        async with writing:
            spans[page.path] = Span(target.tell(), len(body))
            await off_loop(target.write, body)

    await for_each_in_memory(pages, download)
    await off_loop(target.flush)
    return spans


async def _run(job: Job, source: IO[bytes], output: IO[bytes]) -> Outcome:
    added = len(await off_loop(job.content.model_dump_json))
    if sum(span.size + added for span in job.pages.values()) > _THREAD_BYTES:
        files = (source.fileno(), output.fileno())
        function = "gateway.publishing.page_work:work_on_descriptors"
        outcome: Outcome = await in_child(function, [job, *files], files)
        return outcome
    return await off_loop(page_work.work, job, source, output)


def _served(files: Sequence[ArtifactFile], outcome: Outcome, output: IO[bytes]) -> Artifact:
    by_path = {file.path: file._replace(source=None) for file in files}
    for path, (span, sha256) in outcome.changed.items():
        read = partial(off_loop, os.pread, output.fileno(), span.size, span.start)
        by_path[path] = by_path[path]._replace(size=span.size, sha256=sha256, source=read)
    return checked_artifact(by_path.values())
