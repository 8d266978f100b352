"""Whether a note is private, by Sitegate's mark or by those of other publishing tools."""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from gateway.render.errors import RenderError
from gateway.render.markdown.front_matter import Value, items
from gateway.render.markdown.notes import Note
from gateway.render.markdown.text import fold, letters_of, one_line
from gateway.site.globs import loosely

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_MARKS = ("publish", "dg-publish", "public", "share")  # Tools that are opt-in ask for these.
_PRIVATE_IF_NO = (*_MARKS, "published", "render")
_PRIVATE_IF_SET = ("draft", "isdraft", "private", "password", "hidden", "unlisted", "headless")
_STATE_KEYS, _PRIVATE_STATES = ("status", "visibility"), ("draft", "private", "unpublished")
_PRIVATE_UNTIL = ("publishdate", "pubdate", "published")
_PRIVATE_FROM = ("expirydate", "unpublishdate")
_GROUPS = ("params", "build")  # Hugo nests settings under these.
_MAX_READ = 200  # Characters of a key or a value. Normalising a long one can take quadratic time.

_PRIVATE_FOLDER = re.compile(
    r"(?:\A|/)(?:_drafts|\.trash|\.stversions|logseq/(?:bak|version-files|\.recycle))/"
)
_SECTION_NOTE = re.compile(r"(.*/|)_index(?:\.[\w-]+)?\.md", re.IGNORECASE)
_YEAR = re.compile(r"(?<![0-9])[12][0-9]{3}(?![0-9])")


def _line_with(keys: tuple[str, ...], values: tuple[str, ...]) -> str:
    """Returns a pattern for a setting as YAML, TOML, JSON or Logseq writes it."""
    key, value = (f"""["']?(?:{"|".join(names)})["']?""" for names in (keys, values))
    start = r"^[ \t]*+(?:- |\{(?:.*?,)??[ \t]*+)?"
    return rf"(?im:{start}({key}[ \t]*[:=]+[ \t]*{value})[ \t]*(?:[#,}}].*)?$)"


_SAYS_DO_NOT_PUBLISH = re.compile(_line_with(("publish",), _NO))
_SAYS_PRIVATE = re.compile(
    f"{_line_with((*_MARKS, 'published'), _NO)}|{_line_with(_PRIVATE_IF_SET, _YES)}"
)
_STATES_PRIVATE = re.compile(_line_with(_STATE_KEYS, _PRIVATE_STATES))


class _Setting(NamedTuple):
    """A member of front matter, or one item of it."""

    name: str  # Only the key's letters, so that `is_draft` and Dataview's `draft::` work too.
    said: str
    place: str  # The key as it is written, and where.

    def is_among(self, keys: tuple[str, ...]) -> bool:
        return self.name in (key.replace("-", "") for key in keys)

    def keeps_back(self) -> bool:
        return (
            (self.name in _PRIVATE_IF_SET and self.said not in _NO)
            or (self.said in _NO and self.is_among(_PRIVATE_IF_NO))
            or (self.name == "render" and self.said in ("never", "link"))
            or (self.name in _STATE_KEYS and self.said in _PRIVATE_STATES)
        )


class Privacy:
    """Judges the notes of one vault at one time."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes], now: datetime) -> None:
        self._read = read
        self._now = now
        self._cascade_in = cache(self._read_cascade)
        self._sections: dict[str, list[str]] = {}  # Each folder's `_index.md`, in any language.
        for found in filter(None, map(_SECTION_NOTE.fullmatch, paths)):
            self._sections.setdefault(found[1], []).append(found[0])

    def reason(self, path: str, note: Note) -> str | None:
        """Returns why a note is private, if it is. It raises an error if that is unclear.

        `publish: true` overrides the flags of other tools, but not their dates.
        """
        publish = str(note.members.get("publish", "")).strip().lower()
        if "publish" in note.members and publish not in _YES + _NO:
            raise note.bad_member("publish", "true or false")
        if publish in _NO:
            return "`publish` in its front matter"
        own = _own_settings(note)
        if not publish and (reason := _draft_reason(own, path)):
            return reason
        if late := next((each for each in own if self._is_out_of_time(each, note)), None):
            return late.place
        for end in (0, *(slash.end() for slash in re.finditer("/", path))):
            if (cascade := self._cascade_in(path[:end])) is None:
                reason = f"{path!r} is under a `cascade` in '{path[:end]}_index.md' that is unclear"
                raise RenderError("BAD_FRONT_MATTER", reason)
            for name, setting in cascade.items():
                if not (publish and setting.keeps_back()) and all(
                    each.name != name for each in own
                ):
                    return setting.place
        _refuse_misplaced(note, _SAYS_DO_NOT_PUBLISH if publish else _SAYS_PRIVATE)
        # Pelican's header has no --- lines. Further down, `Status: draft` is ordinary prose.
        if not publish and _STATES_PRIVATE.search(note.body):
            header = note.markdown.lstrip().partition("\n\n")[0]
            if not header.startswith(("#", "```", "~~~")):
                _refuse_setting(note, _STATES_PRIVATE.search(header))
        return None

    def _read_cascade(self, folder: str) -> dict[str, _Setting] | None:
        """Returns by name the settings of a folder's `cascade` that keep notes back.

        Its `target` is not looked at. The result is None if the settings cannot be read.
        """
        found = {}
        try:
            for path in self._sections.get(folder, ()):
                if b"cascade" not in (source := self._read(path)).lower():
                    continue
                note = Note(path, source)
                for each in _settings(note.members.get("cascade"), f"the `cascade` of {path!r}"):
                    if each.keeps_back() or self._is_out_of_time(each, note):
                        found[each.name] = each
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
    """Returns whether a note asks to be published."""
    return any(each.said in _YES and each.is_among(_MARKS) for each in _own_settings(note))


def opts_in(note: Note) -> bool:
    """Returns whether a note has a mark that it would not need unless the vault were opt-in."""
    return is_marked(note) and not _draft_reason(_own_settings(note), note.path)


def folder_privacy(path: str) -> str | None:
    """Returns why a note at this path is private unless it says `publish: true`, if it is."""
    found = _PRIVATE_FOLDER.search(fold(path))
    return f"it is in {found[0].lstrip('/')}" if found else None


def _draft_reason(own: list[_Setting], path: str) -> str | None:
    return next((each.place for each in own if each.keeps_back()), None) or folder_privacy(path)


def _own_settings(note: Note) -> list[_Setting]:
    return list(_settings(note.members, "its front matter"))


def _settings(tables: Value, where: str, group: str = "") -> Iterator[_Setting]:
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


def _refuse_misplaced(note: Note, pattern: re.Pattern[str]) -> None:
    """Refuses a setting outside the front matter and outside code, which was probably meant."""
    if not pattern.search(note.body):
        return
    for block in note.blocks():
        if block.type in ("inline", "html_block"):
            _refuse_setting(note, pattern.search(block.content))
    # Authors put front matter in a comment so that GitHub does not show it.
    if (start := note.body.lstrip()).startswith("<!--"):
        _refuse_setting(note, pattern.search(start.partition("-->")[0]))


def _refuse_setting(note: Note, found: re.Match[str] | None) -> None:
    if found:
        raise RenderError(
            "BAD_FRONT_MATTER",
            f"{note.path!r} has `{one_line(found[found.lastindex or 0])}` outside its "
            "front matter, which must come first, between two --- lines",
        )
