"""Whether a note is private, by Sitegate's mark or by those of other publishing tools."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from posixpath import dirname
from typing import NamedTuple

from gateway.render.errors import RenderError
from gateway.render.markdown.front_matter import Value, items
from gateway.render.markdown.notes import Note
from gateway.render.markdown.text import fold, letters_of, one_line
from gateway.site.globs import loosely

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_MARKS = ("publish", "dgpublish", "public", "share")  # Tools that are opt-in ask for these.
_PRIVATE_IF_NO = (*_MARKS, "published", "render")
_PRIVATE_IF_SET = ("draft", "isdraft", "private", "password", "hidden", "unlisted", "headless")
_STATE_KEYS = ("status", "visibility")
_PRIVATE_STATES = ("draft", "private", "unpublished", "hidden", "unlisted")
_PRIVATE_UNTIL = ("publishdate", "pubdate", "published")
_PRIVATE_FROM = ("expirydate", "unpublishdate")
_GROUPS = ("params", "build")  # Hugo nests settings under these.
_MAX_READ = 200  # Characters of a key or a value. Normalising a long one can take quadratic time.

_PRIVATE_FOLDER = re.compile(
    r"(?:\A|/)(?:_drafts|\.trash|\.stversions|logseq/(?:bak|version-files|\.recycle))/"
)
_SECTION_NOTE = re.compile(r"(?:.*/)?_index(?:\.[\w-]+)?\.md", re.IGNORECASE)
# Authors put their settings in a comment, so that GitHub or Obsidian does not show them.
_FIRST_COMMENT = re.compile(r"(?s)\s*+(?:<!--|%%)(.*?)(?:-->|%%|\Z)")
_YEAR = re.compile(r"(?<![0-9])[12][0-9]{3}(?![0-9])")


def _line_with(*settings: tuple[tuple[str, ...], tuple[str, ...]]) -> re.Pattern[str]:
    """Returns a pattern for some keys and their values, as YAML, TOML, JSON or Logseq has them."""
    either = "|".join(
        r"[ \t]*[:=]+[ \t]*".join(f"""["']?(?:{"|".join(names)})["']?""" for names in setting)
        for setting in settings
    )
    # A search for the line break is many times faster than one for `^`.
    return re.compile(rf"(?im)\n[ \t]*+(?:- |\{{(?:.*?,)??[ \t]*+)?({either})[ \t]*(?:[#,}}].*)?$")


_SAYS_PUBLISH = _line_with(((*_MARKS, "dg-publish"), _YES))
_SAYS_DO_NOT_PUBLISH = _line_with((("publish",), _NO))
_SAYS_PRIVATE = _line_with(((*_MARKS, "dg-publish", "published"), _NO), (_PRIVATE_IF_SET, _YES))
_STATES_PRIVATE = _line_with((_STATE_KEYS, _PRIVATE_STATES))


class _Setting(NamedTuple):
    """A member of front matter, or one item of it."""

    name: str  # Only the key's letters, so that `is_draft` and Dataview's `draft::` work too.
    said: str
    place: str  # The key as it is written, and where.

    def keeps_back(self) -> bool:
        return (
            (self.name in _PRIVATE_IF_SET and self.said not in _NO)
            or (self.said in _NO and self.name in _PRIVATE_IF_NO)
            or (self.name == "render" and self.said in ("never", "link"))
            or (self.name in _STATE_KEYS and letters_of(self.said) in _PRIVATE_STATES)
        )


class Privacy:
    """Judges the files of one vault at one time."""

    def __init__(self, paths: Iterable[str], read: Callable[[str], bytes], now: datetime) -> None:
        self._read = read
        self._now = now
        self._cascade_over = cache(self._read_cascade)
        self._sections: dict[str, list[str]] = {}  # Each folder's `_index.md`, in any language.
        for found in filter(None, map(_SECTION_NOTE.fullmatch, paths)):
            self._sections.setdefault(dirname(found[0]), []).append(found[0])

    def hides_attachment(self, path: str) -> bool:
        """Returns whether it is in a folder whose notes are private by default, or may be."""
        return bool(folder_privacy(path)) or self._cascade_over(dirname(path)) != []

    def reason(self, path: str, note: Note) -> str | None:
        """Returns why a note is private, if it is. It raises an error if that is unclear.

        `publish: true` overrides the flags of other tools, but not their dates.
        """
        publish = str(note.members.get("publish", "")).strip().lower()
        if "publish" in note.members and publish not in _YES + _NO:
            raise note.bad_member("publish", "true or false")
        if publish in _NO:
            return "`publish` in its front matter"
        own = list(_settings(note.members))
        if not publish and (reason := _draft_reason(own, path)):
            return reason
        if late := next((each for each in own if self._is_out_of_time(each, note)), None):
            return late.place
        if (inherited := self._cascade_over(dirname(path))) is None:
            reason = f"{path!r} is under an _index.md whose `cascade` cannot be read"
            raise RenderError("BAD_FRONT_MATTER", reason)
        for setting in inherited:
            if not (publish and setting.keeps_back()) and all(s.name != setting.name for s in own):
                return setting.place
        found = _in_text(note, _SAYS_DO_NOT_PUBLISH if publish else _SAYS_PRIVATE)
        if found := found or (None if publish else _in_header(note)):
            place = "in the front matter, which comes first, between two --- lines"
            raise note.bad_member(one_line(found[1]), place)
        return None

    def _read_cascade(self, folder: str) -> list[_Setting] | None:
        """Returns the settings that keep back a folder's notes, or None if they cannot be read.

        They come from each `cascade` in or above the folder, whatever its `target`.
        """
        found = self._cascade_over(dirname(folder)) if folder else []
        try:
            for path in self._sections.get(folder, ()):
                if found is not None and b"cascade" in (source := self._read(path)).lower():
                    note = Note(path, source)
                    given = _settings(note.members.get("cascade"), f"the `cascade` of {path!r}")
                    kept = (s for s in given if s.keeps_back() or self._is_out_of_time(s, note))
                    found = list(dict.fromkeys([*found, *kept]))
        except RenderError:
            return None
        return found

    def _is_out_of_time(self, setting: _Setting, note: Note) -> bool:
        """Returns whether it is a date of publication to come, or one of expiry that is past."""
        if setting.name not in _PRIVATE_UNTIL + _PRIVATE_FROM or setting.said in _NO:
            return False
        try:
            moment = datetime.fromisoformat(setting.said.upper())
            is_past = moment.replace(tzinfo=moment.tzinfo or UTC) <= self._now
        except ValueError:
            year = _YEAR.search(setting.said)
            if not year and setting.name == "published":  # It is more often a flag than a date.
                return False
            if not year or int(year[0]) == self._now.year:
                raise note.bad_member(setting.name, "a date such as 2030-12-31") from None
            is_past = int(year[0]) < self._now.year
        return is_past == (setting.name in _PRIVATE_FROM)


def is_marked(note: Note) -> bool:
    """Returns whether a note asks to be published. Logseq does so in the first lines of text."""
    if any(each.said in _YES and each.name in _MARKS for each in _settings(note.members)):
        return True
    start = note.body.lstrip().partition("\n\n")[0]
    return "::" in start.partition("\n")[0] and bool(_SAYS_PUBLISH.search(f"\n{start}"))


def opts_in(note: Note) -> bool:
    """Returns whether a note has a mark that it would not need unless the vault were opt-in."""
    return is_marked(note) and not _draft_reason(_settings(note.members), note.path)


def folder_privacy(path: str) -> str | None:
    """Returns why a note at this path is private unless it says `publish: true`, if it is."""
    found = _PRIVATE_FOLDER.search(fold(path))
    return f"it is in {found[0].lstrip('/')}" if found else None


def _draft_reason(own: Iterable[_Setting], path: str) -> str | None:
    return next((each.place for each in own if each.keeps_back()), None) or folder_privacy(path)


def _settings(
    tables: Value, where: str = "its front matter", group: str = ""
) -> Iterator[_Setting]:
    """Yields the settings that have a value, from a table or a list of them."""
    for table in items(tables):
        for key, value in table.items() if isinstance(table, dict) else ():
            name = letters_of(loosely(key[:_MAX_READ]).removeprefix("params."))
            if name in _GROUPS:
                yield from _settings(value, where, f"{group}{key}.")
                continue
            for item in items(value):
                if (said := loosely(str(item).strip()[:_MAX_READ])) not in ("", "none"):
                    yield _Setting(name, said, f"`{group}{key}` in {where}")


def _in_text(note: Note, pattern: re.Pattern[str]) -> re.Match[str] | None:
    """Finds a setting outside the front matter and outside code, which was probably meant."""
    texts = ["", comment[1] if (comment := _FIRST_COMMENT.match(note.body)) else ""]
    if pattern.search(f"\n{note.body}"):  # Parsing is slow.
        texts += [each.content for each in note.blocks() if each.type in ("inline", "html_block")]
    return pattern.search("\n".join(texts))


def _in_header(note: Note) -> re.Match[str] | None:
    """Finds a draft's status in Pelican's header, which has no --- lines. Later on, it is prose."""
    if not _STATES_PRIVATE.search(f"\n{note.body}"):
        return None
    header = note.markdown.lstrip().partition("\n\n")[0]
    return None if header.startswith(("#", "```", "~~~")) else _STATES_PRIVATE.search(f"\n{header}")
