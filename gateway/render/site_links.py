"""Whether a link in a site leads anywhere, decided as the gateway would answer it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from gateway.site.lookup import candidates, collapsed
from gateway.site.rules import Rules

_MAX_HOPS = 20  # as many redirects as a browser follows
_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_AS_BROWSERS_READ_IT = str.maketrans("\\", "/", "\t\n\r")


def resolve(base: str, href: str) -> str | None:
    """The decoded path that `href` names from the path `base`, or None if it is on another host.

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
    def __init__(self, paths: Iterable[str], rules: Rules) -> None:
        self._paths = frozenset(paths)
        self._rules = rules

    def answers(self, path: str, query: bytes = b"") -> bool:
        """`path` is decoded, and relative to the site's root."""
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
