"""Which missing paths get the same 404, so that one replay can answer them all."""

import unicodedata
from collections.abc import Callable
from weakref import ref

from gateway.public.packed import PackedFiles
from gateway.public.request import Visit, path_in_site
from gateway.site.lookup import is_code, not_found_pages
from gateway.site.rules import NO_RULES, Rules


def like_misses(
    version: PackedFiles, rules: Rules, visit: Visit, missing: str
) -> Callable[[bytes], str | None] | None:
    """Returns `Response.also_misses` for a visit's 404, if other paths can share it."""
    host = visit.headers.get(b"host", b"")
    if (kind := _kind_of_miss(version, rules, missing, host)) is None:
        return None
    start = len(visit.root if visit.root == "/" else visit.address.path)
    # A replay must not keep alive what the cache has dropped.
    weak_version, weak_rules = ref(version), ref(rules)

    def also_misses(raw_path: bytes) -> str | None:
        path, version, rules = path_in_site(raw_path[start:]), weak_version(), weak_rules()
        is_alike = version and rules and _kind_of_miss(version, rules, path, host) == kind
        return path if is_alike else None

    return also_misses


def _kind_of_miss(version: PackedFiles, rules: Rules, path: str, host: bytes) -> object:
    """Returns all that a `Responder` takes from a path that plainly has no file, or else None."""
    if version.may_start_with(path.removesuffix("/")) or not unicodedata.is_normalized("NFC", path):
        return None
    if (version.predecessors and is_code(path)) or (pages := version.folders_404_pages()) is None:
        return None
    pages = pages and pages.intersection(not_found_pages(path))
    if rules is NO_RULES:
        return pages
    _, reads_query, reads_language = rules.dependencies(path)
    rule = rules.action(path, file_exists=False, host=host)
    if reads_query or reads_language or (rule and rule.status != 404):
        return None
    return pages, rule, rules.header_changes(path, host)
