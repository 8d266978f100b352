"""Checks a site's files, one page at a time, and reports what it found."""

import heapq
import html
import json
import re
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gateway.render.errors import Finding, Issue
from gateway.render.markup import Outline, Scanner, is_utf16, proves_ownership
from gateway.site.lookup import candidates, collapsed
from gateway.site.records import timestamp
from gateway.site.rules import RULE_FILES, Rules

_MAX_HOPS = 20  # as many redirects as a browser follows
_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_AS_BROWSERS_READ_IT = str.maketrans("\\", "/", "\t\n\r")

MAX_LISTED = 20  # The limit is for each kind, so that a flood of one kind hides no other.

_MAX_ADDRESS = 2048  # No path in a site is this long.
_LINKING = {
    **dict.fromkeys((b"a", b"area", b"link"), b"href"),
    **dict.fromkeys((b"img", b"script", b"iframe", b"frame", b"embed"), b"src"),
    **dict.fromkeys((b"audio", b"video", b"source", b"track"), b"src"),
}
_SCANNER = Scanner(b"base", *_LINKING)


def resolve(base: str, href: str) -> str | None:
    """Returns the decoded path that `href` names from the path `base`, or None for another host.

    `urljoin` is not used, because it drops empty segments, which a browser counts for `..`.
    """
    href = href.strip().translate(_AS_BROWSERS_READ_IT)
    if _ELSEWHERE.match(href):
        return None
    if not (path := unquote(href.partition("#")[0].partition("?")[0])):
        return base
    segments = [] if path.startswith("/") else base.split("/")[1:-1]
    for segment in (steps := path.removeprefix("/").split("/")):
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(segment)
    return "/" + "/".join([*segments, ""] if steps[-1] in (".", "..") else segments)


class SiteMap:
    """Decides whether a link leads anywhere, as the gateway would answer it."""

    def __init__(self, paths: Iterable[str], rules: Rules) -> None:
        self._paths = frozenset(paths)
        self._rules = rules

    def answers(self, path: str, query: bytes = b"") -> bool:
        """Returns whether a decoded path, relative to the site's root, leads anywhere."""
        for _ in range(_MAX_HOPS):
            path = collapsed(path)
            exists = self._has_file(path)
            if not (rule := self._rules.action(path, file_exists=exists, query=query)):
                return exists
            if not rule.is_redirect:
                return rule.status == 200 and self._has_file(rule.file_path)
            if rule.target.origin:
                return True
            path, query = rule.file_path, query if rule.keeps_query else rule.target.query.encode()
        return False

    def _has_file(self, path: str) -> bool:
        return any(candidate.file in self._paths for candidate in candidates(path))


class QualityReport(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True
    )

    generated_at: str = Field(description="When the checks ran")
    score: int = Field(
        ge=0, le=100, description="0 with an error; otherwise 100, less 10 for each kind of warning"
    )
    issues: list[Issue] = Field(description=f"Errors first, and at most {MAX_LISTED} of a kind")
    omitted_issues: int = Field(ge=0, description="How many more were found")

    @property
    def can_publish(self) -> bool:
        return all(issue.severity != "error" for issue in self.issues)


class Link(NamedTuple):
    path: str  # decoded, from the origin's root
    query: str


class PageChecks(NamedTuple):
    """All that a report needs to know of one page."""

    issues: Sequence[Issue] = ()
    links: Sequence[Link] = ()

    def encode(self) -> bytes:
        issues = [issue.model_dump() for issue in self.issues]
        return zlib.compress(json.dumps([issues, self.links]).encode())

    @classmethod
    def decode(cls, body: bytes) -> "PageChecks":
        issues, links = json.loads(zlib.decompress(body))
        return cls([Issue(**issue) for issue in issues], [Link(*link) for link in links])


class Inspection:
    """Collects the findings for a site. The order of its pages does not change the report.

    `root` is the site's path under `/p/`, and `link_base` any path that it was built for.
    """

    def __init__(self, paths: Iterable[str], root: str, link_base: str = "") -> None:
        self._paths = frozenset(paths)
        self._root = root
        self._base = unquote(link_base) or root
        self._rule_files: dict[str, bytes] = {}
        self._issues: set[Issue] = set()
        self._linking_pages: Counter[Link] = Counter()
        self._first_linking_page: dict[Link, str] = {}

    def page(self, path: str, body: bytes) -> PageChecks:
        """Checks an HTML page, or notes a rule file. What it returns can stand in for the page."""
        found = PageChecks()
        if path in RULE_FILES:
            self._rule_files[path] = body
        elif not (proves_ownership(path) or is_utf16(body) or Outline(path, body).is_fragment):
            # A fragment is left out, since its links start from the page that takes it in.
            self.add_page(path, found := self._read(path, body))
        return found

    def add_page(self, path: str, found: PageChecks) -> None:
        self.add(found.issues)
        self._linking_pages.update(found.links)
        for target in found.links:
            self._first_linking_page[target] = min(path, self._first_linking_page.get(target, path))

    def add(self, issues: Iterable[Issue]) -> None:
        self._issues.update(issues)

    def report(self, clock: Callable[[], float] = time.time) -> QualityReport:
        site = SiteMap(self._paths, Rules(self._rule_files))
        found = [*self._issues]
        if not site.answers(""):
            detail = "Nothing answers at the site's root: add index.html, or a page with slug /."
            found.append(Finding.NO_HOME_PAGE.issue(detail))
        broken = [target for target in self._linking_pages if self._is_broken(target, site)]
        total = len(found) + len(broken)
        found += map(self._broken_link, heapq.nsmallest(MAX_LISTED, broken))

        kinds = defaultdict(list)
        for issue in sorted(found, key=attrgetter("severity", "id", "detail")):
            kinds[issue.id].append(issue)
        listed = [issue for alike in kinds.values() for issue in alike[:MAX_LISTED]]
        is_blocked = any(issue.severity == "error" for issue in listed)
        return QualityReport(
            generated_at=timestamp(clock()),
            score=0 if is_blocked else 100 - 10 * len(kinds),
            issues=listed,
            omitted_issues=total - len(listed),
        )

    def _read(self, path: str, page: bytes) -> PageChecks:
        title, bases, hrefs = b"", [], set()
        for tag in _SCANNER.tokens(page):
            if attribute := _LINKING.get(tag.name):
                hrefs.add(tag.attributes().get(attribute, b""))
            elif tag.name == b"title":
                title = title or page[tag.raw_text].strip()
            elif tag.name == b"base" and (href := tag.attributes().get(b"href")):
                bases.append(href)
        issues = [] if title else [Finding.MISSING_TITLE.issue(f"{path} needs a <title>.")]
        base = resolve(self._root + path, _address(bases[0]) if bases else "")
        if base is None:
            return PageChecks(issues)
        addresses = {_address(href).partition("#")[0] for href in hrefs} - {""}
        paths = ((resolve(base, each), each.partition("?")[2].rstrip()) for each in addresses)
        return PageChecks(issues, sorted({Link(path, query) for path, query in paths if path}))

    def _is_broken(self, link: Link, site: SiteMap) -> bool:
        if start := self._start_of(link):
            return not site.answers(link.path[len(start) :], link.query.encode())
        return not link.path.startswith("/p/")  # Another site's link cannot be checked from here.

    def _start_of(self, link: Link) -> str | None:
        """Returns the part of a link's path that stands for the site's root, if it has one."""
        starts = (self._root, self._base)
        return next((start for start in starts if f"{link.path}/".startswith(start)), None)

    def _broken_link(self, link: Link) -> Issue:
        pages, others = self._first_linking_page[link], self._linking_pages[link] - 1
        pages += f" and {others:,} more" if others else ""
        target = f"{link.path}?{link.query}" if link.query else link.path
        if start := self._start_of(link):
            fault = f"{target.removeprefix(start)[:200]!r} is not in the site"
        else:
            fault = f"{target[:200]!r} is outside {self._base}, so it needs a relative link"
        return Finding.BROKEN_LINK.issue(f"{fault}. It is linked from {pages}.")


def _address(attribute: bytes) -> str:
    return html.unescape(attribute[:_MAX_ADDRESS].decode(errors="replace"))
