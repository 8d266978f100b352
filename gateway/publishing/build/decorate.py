"""From a stored source to the files that are served, and the report on their quality.

Pages are worked on in files without a name, which not even a crash leaves behind. What the checks
find in each page is stored with the version, so the next one need not read an unchanged page.
"""

import errno
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.pack_reader import RUN_BYTES
from gateway.publishing.build.render import in_child
from gateway.publishing.build.sources import Source
from gateway.publishing.files.packs import Packs
from gateway.render.content import Content
from gateway.render.decoration import site as page_work
from gateway.render.decoration.site import Job, Outcome, Span
from gateway.render.quality import QualityReport
from gateway.site.artifact import ArtifactFile
from gateway.site.content_types import is_page
from gateway.site.index import Index, Run, runs_of
from gateway.site.rules import RULE_FILES
from signer.grants import MAX_OBJECT_BYTES

# Less work than this is done before a process would have started.
_THREAD_BYTES = 64 * 1024


class Decorated(NamedTuple):
    served: Sequence[ArtifactFile]
    checks: Sequence[ArtifactFile]  # There is one for each page, under the page's path.
    report: QualityReport


class DonePage(NamedTuple):
    served: ArtifactFile
    checks: ArtifactFile


async def pages_done_in(packs: Packs, index: Index, source: Source) -> dict[str, DonePage]:
    """The pages of `source` that a version with the same content has decorated already."""
    before, served, checks = await for_each(
        (index.tree("source"), index.tree("served"), index.tree("checks")), packs.files
    )

    def unchanged() -> dict[str, DonePage]:
        same = {file[:4] for file in before} & {file[:4] for file in source.artifact.files}
        paths, by_path = {path for path, *_ in same}, {file.path: file for file in served}
        return {
            each.path: DonePage(by_path[each.path], each) for each in checks if each.path in paths
        }

    return await in_thread(unchanged)


@asynccontextmanager
async def decorated(
    packs: Packs,
    root: str,
    source: Source,
    content: Content,
    done: Mapping[str, DonePage],
    scratch: Path | None,
    max_bytes: int,
) -> AsyncIterator[Decorated]:
    """The new files can be read until the block ends. All others have their extents."""
    files = source.artifact.files
    pages = [
        file
        for file in files
        if (is_page(file.content_type) or file.path in RULE_FILES) and file.path not in done
    ]
    for page in pages:
        if page.size > MAX_OBJECT_BYTES:
            message = f"{page.path!r} is too large a page for snippets and styles"
            raise PublishError(Problem.SITE_TOO_LARGE, message)
    try:
        with TemporaryFile(dir=scratch) as inputs, TemporaryFile(dir=scratch) as output:
            spans = await _download(
                packs, [*pages, *(page.checks for page in done.values())], inputs
            )
            job = Job(
                content,
                own=source.kind == "rendered",
                root=root,
                paths=[file.path for file in files],
                pages={path: span for path, span in spans.items() if path not in done},
                checked={path: spans[path] for path in done},
                issues=source.issues,
                max_bytes=max_bytes,
            )
            outcome = await _run(job, inputs, output)
            yield await in_thread(_result, files, done, outcome, output)
    except OSError as error:
        message = f"The server has no room to work on the pages: {error.strerror}"
        raise PublishError(Problem.STORAGE_UNAVAILABLE, message) from error


async def _download(
    packs: Packs, files: Sequence[ArtifactFile], target: IO[bytes]
) -> dict[str, Span]:
    spans, offsets, end = {}, defaultdict(list), 0
    for file in files:
        spans[file.path] = Span(end, file.size)
        for extent in file.extents:
            offsets[extent].append(end)
            end += extent.length

    def write(run: Run, parts: Sequence[bytes]) -> None:
        for extent, part in zip(run.extents, parts, strict=True):
            for offset in offsets[extent]:
                if os.pwrite(target.fileno(), part, offset) != len(part):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def download(run: Run) -> None:
        await in_thread(write, run, await packs.run(run))

    await for_each(runs_of(sorted(offsets), RUN_BYTES, RUN_BYTES), download, at_once=8)
    return spans


async def _run(job: Job, inputs: IO[bytes], output: IO[bytes]) -> Outcome:
    added = len(await in_thread(job.content.model_dump_json))
    work = sum(span.size + added for span in job.pages.values())
    if work + sum(span.size for span in job.checked.values()) > _THREAD_BYTES:
        files = (inputs.fileno(), output.fileno())
        function = "gateway.render.decoration.site:work_on_descriptors"
        outcome: Outcome = await in_child(function, [job, *files], files)
        return outcome
    return await in_thread(page_work.work, job, inputs, output)


def _result(
    files: Sequence[ArtifactFile], done: Mapping[str, DonePage], outcome: Outcome, output: IO[bytes]
) -> Decorated:
    def written(path: str, content_type: str, span: Span, sha256: str) -> ArtifactFile:
        read = partial(in_thread, os.pread, output.fileno(), span.size, span.start)
        return ArtifactFile(path, span.size, sha256, content_type, read)

    served = {file.path: file for file in files} | {path: done[path].served for path in done}
    for path, place in outcome.changed.items():
        served[path] = written(path, served[path].content_type, *place)
    checks = [written(path, "", *place) for path, place in outcome.checks.items()]
    return Decorated(
        [*served.values()], checks + [page.checks for page in done.values()], outcome.report
    )
