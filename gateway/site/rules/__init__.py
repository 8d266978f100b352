"""An artifact's rule files, compiled."""

import unicodedata
from collections.abc import Mapping

from gateway.site.rules import headers, redirects
from gateway.site.rules.syntax import is_canonical

RULE_FILES = (redirects.FILE, headers.FILE)


class Rules:
    """Holds every good line. A publisher stops at `faults`; the gateway logs them and serves."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._redirects = redirects.Redirects(files.get(redirects.FILE, b""))
        self._headers = headers.HeaderRules(files.get(headers.FILE, b""))
        self.faults = self._redirects.faults + self._headers.faults
        entries = len(self._redirects.index) + len(self._headers.index)
        self.weight = 400 * entries + 2 * sum(map(len, files.values()))

    def redirect(self, path: str, *, file_exists: bool) -> redirects.Rule | None:
        if not (self._redirects.index and is_canonical(path)):
            return None
        # A rule that a file overrides still ends the search.
        rule = next(self._redirects.matching(unicodedata.normalize("NFC", path)), None)
        return rule if rule and (rule.forced or not file_exists) else None

    def header_changes(self, path: str) -> headers.Changes:
        if not self._headers.index:
            return {}
        return self._headers.changes(unicodedata.normalize("NFC", path))


NO_RULES = Rules({})
