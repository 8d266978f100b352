"""Which note or attachment a link means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple
from urllib.parse import unquote

from markdown_it.token import Token

from gateway.render.markdown.notes import Note
from gateway.render.markdown.syntax import address_of
from gateway.render.markdown.text import fold, id_of, nfc

_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")


class Target(NamedTuple):
    """A place in the vault, as a link spells it."""

    name: str
    heading: str = ""
    from_root: bool = True  # tried first from the vault's root, then from the note's folder


def target_of(token: Token) -> Target | None:
    address = address_of(token)
    if address is None or _ELSEWHERE.match(address):
        return None
    name, _, heading = address.partition("#")
    name = unquote(name.partition("?")[0]).strip()
    return Target(name, unquote(heading.rpartition("#")[2]), from_root="wiki" in token.meta)


class Paths:
    """Finds a path as it is spelled, then in any letter case, then by its last part."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._exact = {nfc(path): path for path in paths}
        self._folded = _grouped((fold(path), path) for path in self._exact.values())
        self._names = _grouped(
            (fold(posixpath.basename(path)), path) for path in self._exact.values()
        )

    def matches(self, target: Target, source: str) -> Collection[str]:
        name = nfc(target.name)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(source), name)).lstrip("/")
        spellings = (name, beside) if target.from_root else (beside, name)
        for spelling in spellings:
            if spelling in self._exact:
                return [self._exact[spelling]]
        for spelling in map(fold, spellings):
            if spelling in self._folded:
                return self._folded[spelling]
        return self._names.get(fold(name), ())


class Directory:
    """Finds `notes`, and no others.

    It knows the ids of the rest, so that a link to one of them leads nowhere rather than to
    a namesake.
    """

    def __init__(self, notes: Collection[Note], all_ids: Iterable[str]) -> None:
        self._notes = {note.id: note for note in notes}
        self._ids = Paths(all_ids)
        self._titles = _grouped((fold(note.title), note.id) for note in notes)
        self._aliases = _grouped((fold(name), note.id) for note in notes for name in note.aliases)

    def find(self, target: Target, source: str = "") -> Note | None:
        found = only(
            self._ids.matches(target._replace(name=id_of(target.name)), source)
            or self._titles.get(fold(target.name))
            or self._aliases.get(fold(target.name), ())
        )
        return None if found is None else self._notes.get(found)

    def relations(self, note: Note) -> list[tuple[str, Note]]:
        found = ((name, self.find(Target(target), note.id)) for name, target in note.relations)
        return list(dict.fromkeys((name, other) for name, other in found if other))


def only(matches: Collection[str]) -> str | None:
    return next(iter(matches)) if len(matches) == 1 else None


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name, path in pairs:
        groups[name].add(path)
    return dict(groups)
