"""From a stored source to the artifact that is served, and the report on its quality.

An artifact's keys hold the digest of all its files, so every page is decorated before any is
stored. Meanwhile they are in files without a name, which not even a crash leaves behind.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.build.render import in_child
from gateway.publishing.build.sources import StoredSource
from gateway.publishing.commit.operations import Site
from gateway.publishing.files.objects import fetch, for_each_in_memory
from gateway.publishing.records import invalid
from gateway.render import pages as page_work
from gateway.render.content import Content
from gateway.render.pages import Job, Outcome, Span
from gateway.render.quality import QualityReport
from gateway.site.artifact import Artifact, ArtifactFile, checked_artifact
from gateway.site.content_types import is_page
from gateway.site.keys import artifact_prefix
from gateway.site.rules import redirects

# Less work than this is done before a process would have started.
_THREAD_BYTES = 64 * 1024


@asynccontextmanager
async def decorated(
    site: Site,
    stored: StoredSource,
    content: Content,
    scratch: Path | None,
    max_bytes: int,
) -> AsyncIterator[tuple[Artifact, QualityReport]]:
    """The changed pages can be read until the block ends. Other files must be copied."""
    files = stored.source.artifact.files
    pages = [file for file in files if is_page(file.content_type) or file.path == redirects.FILE]
    try:
        with (
            TemporaryFile(dir=scratch) as source,
            TemporaryFile(dir=scratch) as output,
        ):
            job = Job(
                content,
                own=stored.source.kind == "rendered",
                root=site.address.path,
                paths=[file.path for file in files],
                pages=await _download(site, stored, pages, source),
                issues=stored.source.issues,
                max_bytes=max_bytes,
            )
            outcome = await _run(job, source, output)
            yield await in_thread(_served, files, outcome, output), outcome.report
    except OSError as error:
        message = f"The server has no room to work on the pages: {error.strerror}"
        raise PublishError(Problem.STORAGE_UNAVAILABLE, message) from error


async def _download(
    site: Site, stored: StoredSource, pages: Sequence[ArtifactFile], target: IO[bytes]
) -> dict[str, Span]:
    prefix, spans, writing = artifact_prefix(site.address.key8, stored.digest), {}, asyncio.Lock()

    async def download(page: ArtifactFile) -> None:
        key = prefix + page.path
        body = await fetch(site.namespace, key, page.path, if_absent=invalid(key))
        async with writing:
            spans[page.path] = Span(target.tell(), len(body))
            await in_thread(target.write, body)

    await for_each_in_memory(pages, download)
    await in_thread(target.flush)
    return spans


async def _run(job: Job, source: IO[bytes], output: IO[bytes]) -> Outcome:
    added = len(await in_thread(job.content.model_dump_json))
    if sum(span.size + added for span in job.pages.values()) > _THREAD_BYTES:
        files = (source.fileno(), output.fileno())
        function = "gateway.render.pages:work_on_descriptors"
        outcome: Outcome = await in_child(function, [job, *files], files)
        return outcome
    return await in_thread(page_work.work, job, source, output)


def _served(files: Sequence[ArtifactFile], outcome: Outcome, output: IO[bytes]) -> Artifact:
    by_path = {file.path: file._replace(source=None) for file in files}
    for path, (span, sha256) in outcome.changed.items():
        read = partial(in_thread, os.pread, output.fileno(), span.size, span.start)
        by_path[path] = by_path[path]._replace(size=span.size, sha256=sha256, source=read)
    return checked_artifact(by_path.values())
