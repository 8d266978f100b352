"""A site's redirects and header rules, compiled from the files that `RULE_FILES` names.

Compiling can take a fraction of a second, so do it once for each version, off the event loop.
Every method is then synchronous, does no I/O, and looks only at the rules that could match.

A `path` is decoded and relative to the site's root, with empty and `.` segments already collapsed.
`host`, `query` and `accept_language` are the request's own bytes: the `Host` header, the query
without its `?`, and the `Accept-Language` header. Each is empty if the request has none.

    action = rules.action(path, file_exists=..., host=..., query=..., accept_language=...)
    if action is None:
        ...  # Serve the file at the path, or the miss.
    elif action.is_redirect:
        ...  # Send `action.status` with `action.location(root, query)`.
    else:
        ...  # Send the file at `action.file_path` with `action.status`: 200 or an error.

`rules.depends_on` says which of the host, the query and the language can change any answer, and
`rules.dependencies(path)` says so for one path. A cached answer must be keyed on those. Where the
language counts, every answer for the path needs `Vary: Accept-Language`, whether or not a rule
fired. Apart from all that, a redirect's `Location` may repeat the visitor's query.

`rules.header_changes(path, host)` gives the site's headers, and the caller must not modify them.
Three need care. `Vary` adds to the gateway's own. `Content-Encoding` describes a file at its own
path, which must not be compressed again. `Service-Worker-Allowed` is for a site's own origin only.
"""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from gateway.site.rules import headers, redirects
from gateway.site.rules.headers import Changes
from gateway.site.rules.redirects import Action
from gateway.site.rules.syntax import MAX_FILE_BYTES, is_canonical

__all__ = ["MAX_FILE_BYTES", "NO_RULES", "RULE_FILES", "Action", "Changes", "Dependencies", "Rules"]

RULE_FILES = (redirects.FILE, headers.FILE, "netlify.toml")


class Dependencies(NamedTuple):
    """The parts of a request, besides its path, that can change what the rules say."""

    host: bool = False
    query: bool = False
    language: bool = False


class Rules:
    """Holds every good line. A publisher stops at `faults`; the gateway logs them and serves.

    `weight` is about how many bytes of memory the compiled rules take.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._redirects = redirects.Redirects(files.get(redirects.FILE, b""))
        self._headers = headers.HeaderRules(files.get(headers.FILE, b""))
        self.faults = self._redirects.faults + self._headers.faults
        self.depends_on = Dependencies()
        entries = len(self._redirects.index) + len(self._headers.index)
        self.weight = 400 * entries + 2 * sum(map(len, files.values()))

    def action(
        self,
        path: str,
        *,
        file_exists: bool,
        host: bytes = b"",
        query: bytes = b"",
        accept_language: bytes = b"",
    ) -> Action | None:
        if not (self._redirects.index and is_canonical(path)):
            return None
        # A rule that a file overrides still ends the search.
        rule = next(self._redirects.matching(unicodedata.normalize("NFC", path)), None)
        if rule is None or (file_exists and not rule.forced):
            return None
        return Action(rule.status, rule.target, bool(rule.pattern.captured))

    def dependencies(self, path: str) -> Dependencies:
        return self.depends_on

    def header_changes(self, path: str, host: bytes = b"") -> Changes:
        if not self._headers.index:
            return {}
        return self._headers.changes(unicodedata.normalize("NFC", path))


NO_RULES = Rules({})
