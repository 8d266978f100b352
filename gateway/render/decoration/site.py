"""Decorates and checks a site's pages, one at a time, from one open file into another."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from gateway.render.content import Content
from gateway.render.decoration.page import Decoration
from gateway.render.errors import Issue, RenderError
from gateway.render.quality import Inspection, PageChecks, QualityReport
from gateway.site.rules import RULE_FILES


class Span(NamedTuple):
    start: int
    size: int


class Job(NamedTuple):
    content: Content
    own: bool  # Whether we rendered the pages.
    root: str
    link_base: str
    paths: Sequence[str]  # All the site's files.
    pages: Mapping[str, Span]  # With the rule files.
    checked: Mapping[str, Span]  # For each other page, what was found in it before.
    issues: Sequence[Issue]  # Found while rendering.
    max_bytes: int


class Outcome(NamedTuple):
    changed: dict[str, tuple[Span, str]]  # Each with its SHA-256.
    checks: dict[str, tuple[Span, str]]
    report: QualityReport


def work(job: Job, source: IO[bytes], output: IO[bytes]) -> Outcome:
    def read(span: Span) -> bytes:
        source.seek(span.start)
        return source.read(span.size)

    def write(body: bytes) -> tuple[Span, str]:
        if output.tell() + len(body) > job.max_bytes:
            reason = f"With snippets and styles, the pages are over {job.max_bytes // 2**20:,} MiB"
            raise RenderError("SITE_TOO_LARGE", reason)
        span = Span(output.tell(), output.write(body))
        return span, hashlib.sha256(body).hexdigest()

    decoration = Decoration(job.content)
    inspection = Inspection(job.paths, job.root, job.link_base)
    inspection.add(job.issues)
    for path, span in job.checked.items():
        inspection.add_page(path, PageChecks.decode(read(span)))
    changed, checks = {}, {}
    for path, span in job.pages.items():
        plain = read(span)
        if path in RULE_FILES:
            inspection.page(path, plain)
            continue
        page, issues = decoration.apply(path, plain, own=job.own)
        inspection.add(issues)
        found = inspection.page(path, page)
        checks[path] = write(found._replace(issues=[*issues, *found.issues]).encode())
        if page != plain:
            changed[path] = write(page)
    output.flush()
    return Outcome(changed, checks, inspection.report())


def work_on_descriptors(job: Job, source: int, output: int) -> Outcome:
    with open(source, "rb") as reading, open(output, "wb") as writing:
        return work(job, reading, writing)
