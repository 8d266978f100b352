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

import gc
import sys
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from gateway.site.rules.headers import Changes, HeaderRules
from gateway.site.rules.redirects import Action, Redirects
from gateway.site.rules.syntax import HEADERS, MAX_FILE_BYTES, NETLIFY_TOML, REDIRECTS, Source

__all__ = ["MAX_FILE_BYTES", "NO_RULES", "RULE_FILES", "Action", "Changes", "Dependencies", "Rules"]

RULE_FILES = (REDIRECTS, HEADERS, NETLIFY_TOML)


class Dependencies(NamedTuple):
    """The parts of a request, besides its path, that can change what the rules say."""

    host: bool = False
    query: bool = False
    language: bool = False


class Rules:
    """Holds every good line. A publisher stops at `faults`; the gateway logs them and serves.

    `weight` is how many bytes of memory the compiled rules take.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        source = Source(files)
        self._redirects = redirects = Redirects(source.warnings)
        self._headers = HeaderRules(source.warnings)
        source.feed(REDIRECTS, redirects.add)
        source.feed(HEADERS, self._headers.add)
        self.faults, self.warnings = source.faults, source.warnings
        self.depends_on = Dependencies(
            host=redirects.uses_host or self._headers.uses_host,
            query=redirects.by_query is not None,
            language=redirects.by_language is not None,
        )
        self.weight = _deep_size(self)

    def action(
        self,
        path: str,
        *,
        file_exists: bool,
        host: bytes = b"",
        query: bytes = b"",
        accept_language: bytes = b"",
    ) -> Action | None:
        path = unicodedata.normalize("NFC", path)
        return self._redirects.action(path, file_exists, host, query, accept_language)

    def dependencies(self, path: str) -> Dependencies:
        by_query, by_language = self._redirects.by_query, self._redirects.by_language
        if not (by_query or by_language):
            return self.depends_on
        path = unicodedata.normalize("NFC", path)
        return Dependencies(
            self.depends_on.host,
            query=bool(by_query and by_query.candidates(path)),
            language=bool(by_language and by_language.candidates(path)),
        )

    def header_changes(self, path: str, host: bytes = b"") -> Changes:
        return self._headers.changes(unicodedata.normalize("NFC", path), host)


def _deep_size(root: object) -> int:
    """Rules differ so much in size that no estimate from their number would be safe."""
    sizes: dict[int, int] = {}
    waiting = [root]
    while waiting:
        if id(item := waiting.pop()) in sizes or isinstance(item, type):
            continue
        sizes[id(item)] = sys.getsizeof(item)
        # The garbage collector does not look at a dictionary's keys if they are all strings.
        waiting += [*item, *item.values()] if isinstance(item, dict) else gc.get_referents(item)
    return sum(sizes.values())


NO_RULES = Rules({})
