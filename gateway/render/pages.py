"""Decorating and inspecting a site's pages, one at a time, from one open file into another."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from gateway.render.content import Content
from gateway.render.decoration import Decoration
from gateway.render.errors import RenderError
from gateway.render.quality import Inspection, Issue, QualityReport
from gateway.site.rules import RULE_FILES


class Span(NamedTuple):
    start: int
    size: int


class Job(NamedTuple):
    content: Content
    own: bool  # we rendered the pages
    root: str
    paths: Sequence[str]  # of all the site's files
    pages: Mapping[str, Span]  # and its `_redirects`
    issues: Sequence[Issue]  # found earlier
    max_bytes: int


class Outcome(NamedTuple):
    changed: dict[str, tuple[Span, str]]  # with each one's SHA-256
    report: QualityReport


def work(job: Job, source: IO[bytes], output: IO[bytes]) -> Outcome:
    decoration, inspection = Decoration(job.content), Inspection(job.paths, job.root)
    inspection.add(job.issues)
    changed = {}
    for path, span in job.pages.items():
        source.seek(span.start)
        page = plain = source.read(span.size)
        if path not in RULE_FILES:
            page, issues = decoration.apply(path, plain, own=job.own)
            inspection.add(issues)
        inspection.page(path, page)
        if page == plain:
            continue
        if output.tell() + len(page) > job.max_bytes:
            reason = f"With snippets and styles, the pages are over {job.max_bytes // 2**20:,} MiB"
            raise RenderError("SITE_TOO_LARGE", reason)
        changed[path] = Span(output.tell(), len(page)), hashlib.sha256(page).hexdigest()
        output.write(page)
    output.flush()
    return Outcome(changed, inspection.report())


def work_on_descriptors(job: Job, source: int, output: int) -> Outcome:
    with open(source, "rb") as reading, open(output, "wb") as writing:
        return work(job, reading, writing)
