"""Which note or attachment a link means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from markdown_it.token import Token

from gateway.render.markdown.notes import Note
from gateway.render.markdown.syntax import WIKI_PATTERN, address_of, inlines
from gateway.render.markdown.text import WITHHELD, fold, id_of, letters_of, nfc
from gateway.site.content_types import content_type_of, is_note

FOLDER_NOTES = ("index", "README")  # These stand for their folder, and at the top for the site.

_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_ADDRESS = r"\]\((<[^<>\n]*>|(?:[^\s()]|\([^\s()]*\))+)"
# A wiki link, a Markdown link, or the end of one whose label has brackets. A search is many times
# faster for starting with a bracket, so an embed's `!` is left out.
_WRITTEN = re.compile(rf"{WIKI_PATTERN}|\[([^\[\]\n]*){_ADDRESS}|{_ADDRESS}")
_MAX_HASHES_IN_NAME = 3
# Any other type could be a page or a script, on an origin that sites share.
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")


class Target(NamedTuple):
    """A place in the vault, as a link spells it."""

    pieces: tuple[str, ...]  # The parts of the address between its `#` signs.
    is_wiki: bool = True  # A wiki link starts from the vault's root, and others from their note.
    is_embed: bool = False

    @classmethod
    def named(cls, text: str) -> "Target":
        return cls(tuple(text.split("#")))

    def __str__(self) -> str:
        return "#".join(self.pieces)

    def readings(self) -> Iterator[tuple[str, str]]:
        """Yields each name that the link could mean, with its fragment: `[[C#]]` may be `C#.md`."""
        longest = min(len(self.pieces), 1 + _MAX_HASHES_IN_NAME) if self.is_wiki else 1
        for count in range(longest, 0, -1):
            name, headings = "#".join(self.pieces[:count]), self.pieces[count:]
            yield name.strip(), headings[-1] if headings else ""


def is_media(path: str) -> bool:
    return content_type_of(path).startswith(_MEDIA_TYPES)


def target_of(token: Token) -> Target | None:
    """Returns the target of a link or an embed that stays inside the vault, and otherwise None."""
    if (address := address_of(token)) is None:
        return None
    return _target(address, "wiki" in token.meta, token.type == "image")


def targets_in(note: Note) -> Iterator[Target]:
    return filter(None, map(target_of, inlines(note.parse())))


def apparent_targets(text: str) -> list[Target]:
    """Returns what looks like a link, without parsing. It sees into code, and misses HTML."""
    return list(dict.fromkeys(filter(None, map(_written_target, _WRITTEN.finditer(text)))))


def redacted(note: Note, is_withheld: Callable[[Target], bool]) -> Note:
    """Returns the note with `WITHHELD` for the name of each withheld file that it links to.

    The source itself is changed, so that no title, anchor, index or upload has the name.
    """
    in_members = apparent_targets(note.text.removesuffix(note.body))
    if not (hidden := set(filter(is_withheld, in_members + apparent_targets(note.markdown)))):
        return note
    hidden &= {*in_members, *targets_in(note)}  # Code is left as it is.

    def redact(link: re.Match[str]) -> str:
        if not (target := _written_target(link)) or target not in hidden:
            return link[0]
        path = PurePosixPath(target.pieces[0])
        names = {"", *map(letters_of, (str(target), str(path), path.name, path.stem))}
        label = link[2] or link[3] or ""
        label = WITHHELD if letters_of(label) in names else label
        if not target.is_wiki:
            return ("" if link[5] else f"[{label}") + f"](<{WITHHELD}>"
        bar = "\\|" if link[1].endswith("\\") else "|"
        return f"[[{WITHHELD}{'' if label == WITHHELD else bar + label}]]"

    return Note(note.path, _WRITTEN.sub(redact, note.text).encode())


def _written_target(link: re.Match[str]) -> Target | None:
    is_embed = not link[5] and link.string.endswith("!", 0, link.start())
    if link[1]:
        return Target(tuple(link[1].strip().removesuffix("\\").split("#")), True, is_embed)
    return _target((link[4] or link[5]).strip("<>"), False, is_embed)


def _target(address: str, is_wiki: bool, is_embed: bool) -> Target | None:
    name, *fragments = address.split("#")
    pieces = tuple(map(unquote, (name.partition("?")[0], *fragments)))
    return None if _ELSEWHERE.match(address) else Target(pieces, is_wiki, is_embed)


class Directory:
    """Resolves links among a vault's files.

    Only `notes` can be found by title or alias. The ids of the other notes are known too, so that
    a link to one of them leads nowhere rather than to a namesake. So does a link to an attachment
    that is `excluded`.
    """

    def __init__(
        self, notes: Collection[Note], paths: Collection[str], excluded: Container[str] = ()
    ) -> None:
        self._excluded = excluded
        self.notes = {note.id: note for note in notes}
        self._ids = _Paths(id_of(path) for path in paths if is_note(path))
        self._attachments = _Paths(path for path in paths if not is_note(path))
        self._titles = _grouped((fold(note.title), note.id) for note in notes)
        self._aliases = _grouped((fold(name), note.id) for note in notes for name in note.aliases)

    def match(self, target: Target, source: str = "") -> tuple[Note | str, str] | None:
        """Returns the note or the attachment's path that a link means, with its fragment.

        `source` is the id of the note that has the link.
        """
        for name, fragment in target.readings():
            # A note about a picture is often named after it, so an embed means the picture.
            wants_media = target.is_embed and is_media(name)
            ids = () if wants_media else self._ids_named(name, source, target.is_wiki)
            if len(ids) == 1:
                return (note, fragment) if (note := self.notes.get(min(ids))) else None
            if len(paths := self._attachments.find(name, source, target.is_wiki)) == 1:
                return None if min(paths) in self._excluded else (min(paths), fragment)
            if ids or paths:
                return None
        return None

    def candidates(self, target: Target, source: str) -> Iterator[str]:
        """Yields each id and attachment that a link could mean."""
        for name in (name for name, _ in target.readings() if name):
            yield from self._ids_named(name, source, target.is_wiki)
            yield from self._attachments.find(name, source, target.is_wiki)

    def find(self, target: Target, source: str = "") -> Note | None:
        found, _ = self.match(target, source) or ("", "")
        return found if isinstance(found, Note) else None

    def relations(self, note: Note) -> set[tuple[str, Note]]:
        found = ((name, self.find(Target.named(it), note.id)) for name, it in note.relations if it)
        return {(name, other) for name, other in found if other}

    def _ids_named(self, name: str, source: str, is_wiki: bool) -> Collection[str]:
        if not name:
            return [source]
        if not name.endswith("/") and (
            found := self._ids.find(id_of(name), source, is_wiki)
            or self._titles.get(fold(name))
            or self._aliases.get(fold(name))
        ):
            return found
        if self._attachments.find(name, source, is_wiki):
            return ()
        folder = name.rstrip("/")
        inside = (f"{folder}/{each}" for each in (*FOLDER_NOTES, posixpath.basename(folder)))
        guesses = (*inside, folder.removesuffix(".html"))
        return next(filter(None, (self._ids.find(each, source, is_wiki) for each in guesses)), ())


class _Paths:
    """Finds a path as it is spelled, then in any letter case, then by up to four last parts."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._exact = {nfc(path): path for path in paths}
        self._folded = _grouped((fold(path), path) for path in self._exact.values())
        split = ((fold(path).split("/"), path) for path in self._exact.values())
        self._ends = _grouped(("/".join(it[-n:]), path) for it, path in split for n in (1, 2, 3, 4))

    def find(self, name: str, source: str, from_root: bool) -> Collection[str]:
        if from_root and name in self._exact:
            return [self._exact[name]]
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(source), name)).lstrip("/")
        spellings = [*map(nfc, (name, beside) if from_root else (beside, name))]
        found = [{self._exact[each]} for each in spellings if each in self._exact]
        found += filter(None, (self._folded.get(fold(each)) for each in spellings))
        return found[0] if found else self._ends.get(fold(name), ())


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name, path in pairs:
        groups[name].add(path)
    return groups
