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
from gateway.render.markdown.syntax import WIKI_LINK, address_of, inlines
from gateway.render.markdown.text import WITHHELD, fold, id_of, letters_of, nfc
from gateway.site.content_types import content_type_of, is_note

FOLDER_NOTES = ("index", "README")  # These stand for their folder, and at the top for the site.

_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
# A wiki link, or the end of a Markdown link, with its label if that has no brackets.
_WRITTEN = re.compile(
    WIKI_LINK.pattern + r"|(?:(!?)\[([^\[\]\n]*))?\]\((<[^<>\n]*>|(?:[^\s()]|\([^\s()]*\))+)"
)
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


class Match(NamedTuple):
    """A note's id or an attachment's path, and the heading, block or page that is wanted of it."""

    path: str
    fragment: str = ""
    is_attachment: bool = False


def is_media(path: str) -> bool:
    return content_type_of(path).startswith(_MEDIA_TYPES)


def target_of(token: Token) -> Target | None:
    """Returns the target of a link or an embed that stays inside the vault, and otherwise None."""
    address = address_of(token)
    return (
        None if address is None else _target(address, "wiki" in token.meta, token.type == "image")
    )


def targets_in(note: Note) -> Iterator[Target]:
    return filter(None, map(target_of, inlines(note.parse())))


def apparent_targets(text: str) -> list[Target]:
    """Returns what looks like a link, without parsing. It sees into code, and misses HTML."""
    return list(dict.fromkeys(filter(None, map(_written_target, _WRITTEN.finditer(text)))))


def redacted(note: Note, is_withheld: Callable[[Target], bool]) -> Note:
    """Returns the note with `WITHHELD` for the name of each withheld file that it links to.

    The source itself is changed, so that no title, anchor, index or upload has the name.
    """
    text = note.decoded()
    if not (hidden := set(filter(is_withheld, apparent_targets(text)))):
        return note
    hidden &= {*targets_in(note), *apparent_targets(text.removesuffix(note.body))}  # Not code.

    def redact(link: re.Match[str]) -> str:
        if not (target := _written_target(link)) or target not in hidden:
            return link[0]
        path = PurePosixPath(target.pieces[0])
        names = {"", *map(letters_of, (str(target), str(path), path.name, path.stem))}
        label = link[3] or link[5] or ""
        label = WITHHELD if letters_of(label) in names else label
        if not target.is_wiki:
            return ("" if link[5] is None else f"{link[4]}[{label}") + f"](<{WITHHELD}>"
        bar = "\\|" if link[2].endswith("\\") else "|"
        return f"{link[1]}[[{WITHHELD}{'' if label == WITHHELD else bar + label}]]"

    return Note(note.path, _WRITTEN.sub(redact, text).encode())


def _written_target(link: re.Match[str]) -> Target | None:
    if link[2]:
        return Target(tuple(link[2].strip().removesuffix("\\").split("#")), True, bool(link[1]))
    return _target(link[6].strip("<>"), False, bool(link[4]))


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

    def match(self, target: Target, source: str = "") -> Match | None:
        """Returns what a link means. `source` is the id of the note that has it."""
        for name, fragment in target.readings():
            if not name:
                return Match(source, fragment)
            # A note about a picture is often named after it, so an embed means the picture.
            wants_media = target.is_embed and is_media(name)
            notes = () if wants_media else self._notes_named(name, source, target.is_wiki)
            if len(notes) == 1:
                return Match(next(iter(notes)), fragment)
            if len(files := self._attachments.find(name, source, target.is_wiki)) == 1:
                [path] = files
                return None if path in self._excluded else Match(path, fragment, is_attachment=True)
            if notes or files:
                return None
        return None

    def has_any(self, target: Target, source: str) -> bool:
        """Returns whether a link could mean any file here, even ambiguously."""
        return any(
            self._notes_named(name, source, target.is_wiki)
            or self._attachments.find(name, source, target.is_wiki)
            for name, _ in target.readings()
            if name
        )

    def find(self, target: Target, source: str = "") -> Note | None:
        match = self.match(target, source)
        return self.notes.get(match.path) if match and not match.is_attachment else None

    def relations(self, note: Note) -> list[tuple[str, Note]]:
        targets = ((name, Target.named(target)) for name, target in note.relations if target)
        found = ((name, self.find(target, note.id)) for name, target in targets)
        return list(dict.fromkeys((name, other) for name, other in found if other))

    def _notes_named(self, name: str, source: str, is_wiki: bool) -> Collection[str]:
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
        for guess in (*inside, folder.removesuffix(".html")):
            if found := self._ids.find(guess, source, is_wiki):
                return found
        return ()


class _Paths:
    """Finds a path as it is spelled, then in any letter case, then by its last parts."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._exact = {nfc(path): path for path in paths}
        self._folded = _grouped((fold(path), path) for path in self._exact.values())
        self._endings = _grouped(
            (ending, path) for path in self._exact.values() for ending in _endings(fold(path))
        )

    def find(self, name: str, source: str, from_root: bool) -> Collection[str]:
        name = nfc(name)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(source), name)).lstrip("/")
        spellings = (name, beside) if from_root else (beside, name)
        for spelling in spellings:
            if spelling in self._exact:
                return [self._exact[spelling]]
        for spelling in map(fold, spellings):
            if spelling in self._folded:
                return self._folded[spelling]
        return self._endings.get(fold(name), ())


def _endings(path: str) -> list[str]:
    """Returns the file's name, and that name with up to three of the folders above it."""
    parts = path.split("/")
    return ["/".join(parts[-count:]) for count in range(1, 5)]


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name, path in pairs:
        groups[name].add(path)
    return dict(groups)
