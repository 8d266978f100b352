"""From a stored source to the files that are served, and the report on their quality.

Pages are worked on in files without a name, which not even a crash leaves behind. What the checks
find in each page is stored with the version, so the next one need not read an unchanged page.
"""

import errno
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from gateway.concurrency import for_each, in_thread, together
from gateway.errors import BackendError, Problem, PublishError
from gateway.publishing.access.quotas import PER_NAMESPACE
from gateway.publishing.renders import in_child
from gateway.publishing.site import OpenSite
from gateway.render.content import Content
from gateway.render.decoration import site as page_work
from gateway.render.decoration.site import Job, Outcome, Span
from gateway.render.errors import Issue
from gateway.render.quality import QualityReport
from gateway.site.artifact import Artifact, ArtifactFile, Extent, checked_artifact
from gateway.site.content_types import is_page
from gateway.site.contract import MAX_SITE_BYTES
from gateway.site.rules import RULE_FILES
from gateway.site.version import LinkBase, SourceKind
from gateway.versions.packed import PackedVersion
from gateway.versions.packs import PackReader
from signer.grants import MAX_OBJECT_BYTES

# Less work than this is done before a process would have started.
_THREAD_BYTES = 64 * 1024


class Decorated(NamedTuple):
    served: Artifact
    checks: Sequence[ArtifactFile]  # one for each page, under the page's path
    report: QualityReport | None


class _DonePage(NamedTuple):
    served: ArtifactFile
    checks: ArtifactFile


@asynccontextmanager
async def decorated(
    site: OpenSite,
    source: Artifact,
    kind: SourceKind,
    content: Content,
    issues: Sequence[Issue],
    before: PackedVersion | None,
    link_base: Awaitable[LinkBase],
) -> AsyncIterator[Decorated]:
    """Adds the snippets and styles, and checks the pages. New files last until the block ends.

    `before` is a version with the same content, whose unchanged pages are taken as they are.
    """
    files, done = source.files, await _pages_done_in(before, source) if before else {}
    pages = [
        file
        for file in files
        if (is_page(file.content_type) or file.path in RULE_FILES)
        and file.path not in done
        and (file.extents or file.source is not None or not file.size)  # A dry run may lack some.
    ]
    for page in pages:
        if page.size > MAX_OBJECT_BYTES:
            message = f"{page.path!r} is too large a page for snippets and styles"
            raise PublishError(Problem.SITE_TOO_LARGE, message)
    scratch, needed = site.renders.scratch, [*pages, *(page.checks for page in done.values())]
    try:
        with TemporaryFile(dir=scratch) as inputs, TemporaryFile(dir=scratch) as output:
            spans = await _download(site.packs, needed, inputs)
            job = Job(
                content,
                own=kind == "rendered",
                root=site.address.path,
                link_base=(await link_base).path,
                paths=[file.path for file in files],
                pages={path: span for path, span in spans.items() if path not in done},
                checked={path: spans[path] for path in done},
                issues=issues,
                max_bytes=MAX_SITE_BYTES if site.actor.trusted else PER_NAMESPACE["emitted_bytes"],
            )
            outcome = await _run(job, inputs, output)
            yield await in_thread(_result, files, done, outcome, output)
    except OSError as error:
        message = f"The server has no room to work on the pages: {error.strerror}"
        raise BackendError(message) from error


async def _pages_done_in(version: PackedVersion, source: Artifact) -> dict[str, _DonePage]:
    before, served, checks = await together(
        version.files("source"), version.files(), version.packs.files(version.index.tree("checks"))
    )

    def unchanged() -> dict[str, _DonePage]:
        same = {file[:4] for file in before} & {file[:4] for file in source.files}
        paths, by_path = {path for path, *_ in same}, {file.path: file for file in served}
        return {
            each.path: _DonePage(by_path[each.path], each) for each in checks if each.path in paths
        }

    return await in_thread(unchanged)


async def _download(
    packs: PackReader, files: Sequence[ArtifactFile], target: IO[bytes]
) -> dict[str, Span]:
    """Writes the files end to end, and returns where each is."""
    spans, offsets, end = {}, defaultdict(list), 0
    for file in files:
        spans[file.path], start = Span(end, file.size), end
        for extent in file.extents:
            offsets[extent].append(start)
            start += extent.length
        end += file.size

    def write(body: bytes, offset: int) -> None:
        if os.pwrite(target.fileno(), body, offset) != len(body):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write_extent(extent: Extent, body: bytes) -> None:
        for offset in offsets[extent]:
            write(body, offset)

    async def write_file(file: ArtifactFile) -> None:
        write(await packs.body(file), spans[file.path].start)

    await packs.scan(offsets, write_extent)
    await for_each((file for file in files if not file.extents), write_file, at_once=2)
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
    files: Sequence[ArtifactFile],
    done: Mapping[str, _DonePage],
    outcome: Outcome,
    output: IO[bytes],
) -> Decorated:
    def written(path: str, content_type: str, span: Span, sha256: str) -> ArtifactFile:
        read = partial(in_thread, os.pread, output.fileno(), span.size, span.start)
        return ArtifactFile(path, span.size, sha256, content_type, read)

    served = {file.path: file for file in files} | {path: done[path].served for path in done}
    for path, place in outcome.changed.items():
        served[path] = written(path, served[path].content_type, *place)
    checks = [written(path, "", *place) for path, place in outcome.checks.items()]
    checks += [page.checks for page in done.values()]
    return Decorated(checked_artifact(served.values()), checks, outcome.report)
