"""Which notes are published. Nothing that comes after this sees the text of any other.

The server selects from what it is sent. The command selects first, with the same code, so that
what is withheld never leaves the author's machine.
"""

import difflib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from gateway.render.errors import RenderError
from gateway.render.markdown.front_matter import Value, items
from gateway.render.markdown.links import Directory, Target, redacted, targets_in
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import (
    MAX_NOTE_BYTES,
    MAX_NOTES,
    Filter,
    Neighborhood,
    Selection,
)
from gateway.render.markdown.privacy import Privacy, folder_privacy, is_marked, opts_in
from gateway.render.markdown.text import fold, id_of, nfc
from gateway.site import globs
from gateway.site.content_types import is_note

MAX_GLOB_WORK = 10**9  # The patterns' total length times the paths' total length.
PLACEHOLDER = b"---\npublish: false\n---\n"

_NEAR_MATCH = 0.8  # By difflib's measure, `draft` and `drafts` have a similarity of 0.91.
_bad = partial(RenderError, "BAD_SELECTION")


class Selected(NamedTuple):
    notes: list[Note]  # In the order of their ids.
    withheld: dict[str, str]  # Why each other note is private or not selected.
    unreadable: dict[str, RenderError]  # Notes that may or may not be private.
    excluded: Collection[str]  # The attachments that are withheld, whatever refers to them.
    warnings: list[str]


def select(
    paths: Collection[str],
    read: Callable[[str], bytes],
    selection: Selection,
    now: datetime,
    left_out: Collection[str] = (),
) -> Selected:
    """Picks the notes among a vault's files. One is read only if it may bear on the result.

    `left_out` has the files beside them that an ignore list names, which are private too.
    """
    excluded, idle = _excluded(paths, selection)
    has_query = bool(selection.tags or selection.filters)
    depends_on_text = has_query or selection.from_ is not None
    wants_all = not (selection.includes or selection.include_globs or depends_on_text)
    is_included, privacy = _inclusion(selection), Privacy([*paths, *left_out], read, now)

    allowed: dict[Note, str] = {}
    withheld, unreadable, private = {}, {}, []
    for path in sorted(filter(is_note, paths), key=lambda path: (id_of(path), path)):
        if path in excluded:
            withheld[path] = f"excluded by {excluded[path]!r}"
            continue
        if not (wants_all or depends_on_text or is_included(id_of(path))):
            withheld[path] = "not selected"
            continue
        try:
            note = Note(path, read(path))
            if selection.only_marked and not is_marked(note):
                withheld[path] = "not marked"
            elif reason := privacy.reason(path, note):
                withheld[path] = f"private: {reason}"
                private.append(note)
            elif note.faults:
                raise note.faults[0]
            else:
                _ = note.markdown  # The extent of a comment may be unclear.
                allowed[note] = path
        except RenderError as error:
            if reason := folder_privacy(path):
                withheld[path] = f"private: {reason}"
            else:
                unreadable[path] = error

    near = _around(selection.from_, list(allowed), paths) if selection.from_ else set()
    wanted = near | {note for note in allowed if has_query and _answers(note, selection)}
    notes = [note for note in allowed if wants_all or note in wanted or is_included(note.id)]
    withheld |= {allowed[note]: "not selected" for note in allowed.keys() - notes}
    if not selection.all_notes:
        _refuse_partly_marked(notes, private)
    _check_limits_and_ids({note: allowed[note] for note in notes})
    attachments = {path for path in paths if not is_note(path)}
    hidden = {path for path in attachments if path in excluded or privacy.hides_attachment(path)}
    warnings = _idle_exclusions(idle, [note.path for note in notes] + sorted(attachments - hidden))
    if unpublished := [*withheld, *unreadable, *hidden, *left_out]:
        notes = list(_without_names(Directory(notes, paths, hidden), Directory((), unpublished)))
    return Selected(notes, withheld, unreadable, hidden, list(warnings))


def require_notes(selected: Selected) -> None:
    if not selected.notes:
        has_notes = selected.withheld or selected.unreadable
        cause = "every note is private or left out" if has_notes else "no file ends in .md"
        raise RenderError("EMPTY_SELECTION", f"There is nothing to publish: {cause}")


def files_in_use(selected: Selected, paths: Collection[str]) -> tuple[set[str], set[str]]:
    """Returns the attachments in use, and the withheld notes that need a `PLACEHOLDER`.

    A link to a withheld note would lead to a published namesake if the server did not know that
    the withheld one exists. Only in that case is its path sent, and never its text.
    """
    notes, attachments = selected.notes, [path for path in paths if not is_note(path)]
    withheld = {id_of(path): path for path in (*selected.withheld, *selected.unreadable)}
    if not (withheld or attachments):
        return set(), set()
    whole, others = Directory(notes, paths, selected.excluded), Directory((), withheld.values())
    sent = Directory(notes, [note.path for note in notes])
    # Parsing is slow, so it is skipped for a note that cannot name any of these files.
    names = {fold(name) for note in notes for name in (note.name, note.title, *note.aliases)}
    signs = {fold(posixpath.basename(other)) for other in withheld} & names
    signs |= {fold(posixpath.splitext(path)[1] or posixpath.basename(path)) for path in attachments}
    used, placeholders = set(), set[str]()
    for note in notes:
        text = fold(unquote(note.markdown))
        targets = [Target.named(target) for _, target in note.relations]
        targets += targets_in(note) if any(sign in text for sign in signs) else ()
        for target in targets:
            if (match := whole.match(target, note.id)) and isinstance(match[0], str):
                used.add(match[0])
            elif not match and sent.match(target, note.id):
                placeholders.update(withheld[each] for each in others.candidates(target, note.id))
    return used, placeholders


def _without_names(vault: Directory, others: Directory) -> Iterator[Note]:
    """Yields the vault's notes, in which no link gives away the name of one of the `others`."""

    def is_withheld(source: str, target: Target) -> bool:
        return not vault.match(target, source) and any(others.candidates(target, source))

    return (redacted(note, partial(is_withheld, note.id)) for note in vault.notes.values())


def _tidy(selector: str) -> str:
    return selector.strip().replace("\\", "/").removeprefix("./").strip("/")


def _inclusion(selection: Selection) -> Callable[[str], bool]:
    names = list(map(nfc, selection.includes))
    ids = {id_of(_tidy(name)) for name in names if not name.endswith("/")}
    folders = tuple("" if name in (".", "./", "/") else f"{_tidy(name)}/" for name in names)
    whole = (glob + "**" if glob.endswith("/") else glob for glob in selection.include_globs)
    matches = globs.matcher(_tidy(nfc(glob)) for glob in whole)
    return lambda it: it in ids or it.startswith(folders) or matches(it) or matches(f"{it}.md")


def _excluded(paths: Collection[str], selection: Selection) -> tuple[dict[str, str], list[str]]:
    """Returns each excluded path with its first exclusion, and the exclusions that match none."""
    selectors = selection.excludes + selection.exclude_globs
    loose = {path: globs.loosely(path) for path in paths}
    patterns = globs.loosely("".join(selectors + selection.include_globs))
    if len(patterns) * sum(map(len, loose.values())) > MAX_GLOB_WORK:
        raise _bad("Too many long globs for this vault: name folders")
    excluded, idle = dict[str, str](), []
    for selector in dict.fromkeys(selectors):
        matches = _exclusion(globs.loosely(selector))
        matching = [path for path in paths if matches(loose[path])]
        excluded = dict.fromkeys(matching, selector) | excluded
        if not matching:
            idle.append(selector)
    return excluded, idle


def _exclusion(selector: str) -> Callable[[str], bool]:
    """Reads an exclusion widely, so that a slip publishes nothing.

    A folder stands for all that it holds. As in a .gitignore, a pattern without a slash, such as
    `*.private.md`, applies in every folder.
    """
    pattern = "**" if selector in (".", "./", "/") else _tidy(selector)
    if "*" not in pattern or selector.startswith(("/", "./")):
        pattern = f"/{pattern}"
    is_folder = selector.endswith("/")
    return globs.tree_matcher([f"{pattern}/*"] if is_folder else [pattern, f"{pattern}.md"])


def _idle_exclusions(selectors: Collection[str], published: list[str]) -> Iterator[str]:
    """Warns of each exclusion that matches nothing, and refuses one that looks like a slip."""
    places: dict[str, str] = {}  # Each published folder or file, by its path and by its name.
    for path in published if selectors else ():
        parts = path.split("/")
        for place in (*("/".join(parts[:n]) + "/" for n in range(1, len(parts))), path):
            name = globs.loosely(id_of(place.rstrip("/")))
            places.setdefault(name, place)
            places.setdefault(posixpath.basename(name), place)
    for selector in selectors:
        wanted = id_of(_tidy(globs.loosely(selector))).replace("*", "").strip("/")
        if near := difflib.get_close_matches(wanted, places, 1, _NEAR_MATCH):
            raise _bad(
                f"The exclusion {selector!r} matches no note, but nearly matches "
                f"{places[near[0]]!r}, which would be published: correct it, or remove it",
            )
        yield f"The exclusion {selector!r} matches no note."


def _refuse_partly_marked(notes: list[Note], private: list[Note]) -> None:
    """Refuses a vault that may be opt-in, since its notes without a mark may then be private."""
    marked = next(filter(opts_in, notes + private), None)
    if marked and (unmarked := [note.path for note in notes if not is_marked(note)]):
        more = f" and {len(unmarked) - 1:,} more" if unmarked[1:] else ""
        raise _bad(
            f"Some notes are marked for publication, such as {marked.path!r}, and some are not: "
            f"{unmarked[0]!r}{more}. Choose with --only-marked or --all-notes, which in a "
            "selection are `onlyMarked` and `allNotes`",
        )


def _check_limits_and_ids(paths: dict[Note, str]) -> None:
    if len(paths) > MAX_NOTES:
        raise RenderError("SITE_TOO_LARGE", f"The selection has over {MAX_NOTES:,} notes")
    path_by_id: dict[str, str] = {}
    for note, path in paths.items():
        if not note.fits:
            raise RenderError("BAD_NOTE", f"{path!r} is over {MAX_NOTE_BYTES // 1024} KiB")
        if (other := path_by_id.setdefault(note.id, path)) != path:
            raise RenderError("BAD_NOTE", f"{other!a} and {path!a} have one id: rename one of them")


def _answers(note: Note, query: Selection) -> bool:
    wanted = {fold(tag).lstrip("#") for tag in query.tags}
    return wanted <= set(map(fold, note.tags)) and all(_holds(note, f) for f in query.filters)


def _holds(note: Note, condition: Filter) -> bool:
    first, *nested = nfc(condition.path).split(".")
    value: Value = note.members
    for key in (fold(first), *nested):
        value = value.get(key, []) if isinstance(value, dict) else []
    wanted = nfc(condition.value) if isinstance(condition.value, str) else condition.value
    # The types are compared too, because to Python True == 1.
    return (wanted, isinstance(wanted, bool)) in ((it, isinstance(it, bool)) for it in items(value))


def _around(start: Neighborhood, notes: list[Note], paths: Collection[str]) -> set[Note]:
    """Returns the notes near one. What an excluded note links to decides nothing."""
    directory = Directory(notes, paths)
    if not (seed := directory.find(Target.named(start.note))):
        raise _bad(f"`from` names {start.note!r}, which is missing, ambiguous or excluded")
    steps = defaultdict(set)
    for note in notes:
        linked = (directory.find(target, note.id) for target in targets_in(note))
        for other in (*filter(None, linked), *(other for _, other in directory.relations(note))):
            if start.direction != "in":
                steps[note].add(other)
            if start.direction != "out":
                steps[other].add(note)
    reached = {seed}
    for _ in range(start.depth):
        reached |= {other for note in reached for other in steps[note]}
    return reached
