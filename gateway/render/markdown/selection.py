"""Which notes are published. Nothing that comes after this sees the text of any other.

The server selects from what it is sent. The command selects first, with the same code, so that
what is withheld never leaves the author's machine.
"""

import difflib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from gateway.render.errors import RenderError
from gateway.render.markdown.front_matter import Value, items
from gateway.render.markdown.links import Directory, Target, targets_in
from gateway.render.markdown.notes import Note, folder_privacy
from gateway.render.markdown.options import MAX_NOTES, Filter, Neighborhood, Selection
from gateway.render.markdown.text import fold, id_of, nfc
from gateway.site import globs
from gateway.site.content_types import is_note

MAX_GLOB_WORK = 10**9  # This limits the patterns' total length times the paths' total length.
PLACEHOLDER = b"---\npublish: false\n---\n"

_NEAR_MATCH = 0.8  # By difflib's measure, `draft` and `drafts` have a similarity of 0.91.


class Selected(NamedTuple):
    notes: list[Note]  # They are in the order of their ids.
    withheld: dict[str, str]  # This says why each path is private or not selected.
    unreadable: dict[str, RenderError]  # These notes may or may not be private.
    warnings: list[str]


def select(paths: Collection[str], read: Callable[[str], bytes], selection: Selection) -> Selected:
    """`paths` are all of the vault's files. A note is read only if its path may be selected."""
    note_paths = sorted(filter(is_note, paths), key=lambda path: (id_of(path), path))
    patterns = selection.include_globs + selection.exclude_globs + selection.excludes
    if sum(map(len, patterns)) * sum(map(len, note_paths)) > MAX_GLOB_WORK:
        raise RenderError("BAD_SELECTION", "Too many long globs for this vault: name folders")
    exclusions = {name: _exclusion(name) for name in selection.excludes + selection.exclude_globs}
    has_query = bool(selection.tags or selection.filters)
    depends_on_text = has_query or selection.from_ is not None
    wants_all = not (selection.includes or selection.include_globs or depends_on_text)
    is_included = _inclusion(selection)

    allowed: dict[Note, str] = {}
    withheld, unreadable, idle = {}, {}, dict.fromkeys(exclusions)
    for path in note_paths:
        note_id = id_of(path)
        if matching := [name for name, matches in exclusions.items() if matches(note_id)]:
            withheld[path] = f"excluded by {matching[0]!r}"
            idle = {name: None for name in idle if name not in matching}
            continue
        if not (wants_all or depends_on_text or is_included(note_id)):
            withheld[path] = "not selected"
            continue
        try:
            if reason := (note := Note(path, read(path))).privacy:
                withheld[path] = f"private: {reason}"
            else:
                note.check()
                allowed[note] = path
        except RenderError as error:
            if reason := folder_privacy(path):
                withheld[path] = f"private: {reason}"
            else:
                unreadable[path] = error

    near = _around(selection.from_, list(allowed), paths) if selection.from_ else set()
    notes = []
    for note, path in allowed.items():
        answers = has_query and _answers(note, selection)
        if wants_all or is_included(note.id) or note in near or answers:
            notes.append(note)
        else:
            withheld[path] = "not selected"
    _check_count_and_ids({note: allowed[note] for note in notes})
    return Selected(notes, withheld, unreadable, list(_idle_exclusions(idle, notes)))


def require_notes(selected: Selected) -> None:
    if not selected.notes:
        has_notes = selected.withheld or selected.unreadable
        cause = "every note is private or left out" if has_notes else "no file ends in .md"
        raise RenderError("EMPTY_SELECTION", f"There is nothing to publish: {cause}")


def files_in_use(notes: list[Note], paths: Collection[str]) -> tuple[set[str], set[str]]:
    """The attachments that `notes` refer to, and the other notes that need a `PLACEHOLDER`.

    A link to a withheld note would lead to a published namesake if the server did not know that
    the withheld one exists. Only in that case is its path sent, and never its text.
    """
    ids = {note.id for note in notes}
    others = {id_of(path): path for path in paths if is_note(path) and id_of(path) not in ids}
    attachments = [path for path in paths if not is_note(path)]
    if not (others or attachments):
        return set(), set()
    whole = Directory(notes, paths)
    sent = Directory(notes, [*attachments, *(note.path for note in notes)])
    # Parsing is slow, so it is skipped for a note that cannot name any of these files.
    names = {fold(name) for note in notes for name in (note.name, note.title, *note.aliases)}
    signs = {fold(posixpath.basename(other)) for other in others} & names
    signs |= {fold(posixpath.splitext(path)[1] or posixpath.basename(path)) for path in attachments}
    used, placeholders = set(), set()
    for note in notes:
        text = fold(unquote(note.markdown))
        targets = [Target.named(target) for _, target in note.relations]
        targets += targets_in(note) if any(sign in text for sign in signs) else ()
        for target in targets:
            match = whole.match(target, note.id)
            if match and match.is_attachment:
                used.add(match.path)
            elif match and match.path in others and sent.find(target, note.id):
                placeholders.add(others[match.path])
    return used, placeholders


def _tidy(selector: str) -> str:
    return selector.strip().replace("\\", "/").removeprefix("./").strip("/")


def _inclusion(selection: Selection) -> Callable[[str], bool]:
    names = list(map(nfc, selection.includes))
    ids = {id_of(_tidy(name)) for name in names if not name.endswith("/")}
    folders = tuple("" if name in (".", "./", "/") else f"{_tidy(name)}/" for name in names)
    matches = globs.matcher(
        _tidy(nfc(glob + "**" if glob.endswith("/") else glob)) for glob in selection.include_globs
    )
    return lambda note_id: (
        note_id in ids
        or note_id.startswith(folders)
        or matches(note_id)
        or matches(f"{note_id}.md")
    )


def _exclusion(selector: str) -> Callable[[str], bool]:
    """A slip must not publish a note, so an exclusion is read widely.

    It ignores letter case, and a folder stands for all that it holds. As in a .gitignore, a
    pattern without a slash, such as `*.private.md`, applies in every folder.
    """
    pattern = "**" if selector in (".", "./", "/") else fold(_tidy(selector))
    if "*" not in pattern or selector.startswith(("/", "./")):
        pattern = f"/{pattern}"
    is_folder = selector.endswith("/")
    matches = globs.tree_matcher([f"{pattern}/*"] if is_folder else [pattern, f"{pattern}.md"])
    return lambda note_id: matches(f"{fold(note_id)}.md")


def _idle_exclusions(selectors: Collection[str], notes: list[Note]) -> Iterator[str]:
    """Warns of each exclusion that matches nothing, and refuses one that looks like a slip."""
    places: dict[str, str] = {}  # This finds a published folder or note by its path or name.
    for note in notes if selectors else ():
        parts = note.path.split("/")
        for place in (*("/".join(parts[:n]) + "/" for n in range(1, len(parts))), note.path):
            name = fold(id_of(place.rstrip("/")))
            places.setdefault(name, place)
            places.setdefault(posixpath.basename(name), place)
    for selector in selectors:
        wanted = fold(id_of(_tidy(selector))).replace("*", "").strip("/")
        if near := difflib.get_close_matches(wanted, places, 1, _NEAR_MATCH):
            raise RenderError(
                "BAD_SELECTION",
                f"The exclusion {selector!r} matches no note, but nearly matches "
                f"{places[near[0]]!r}, which would be published: correct it, or remove it",
            )
        yield f"The exclusion {selector!r} matches no note."


def _check_count_and_ids(paths: dict[Note, str]) -> None:
    if len(paths) > MAX_NOTES:
        raise RenderError("SITE_TOO_LARGE", f"The selection has over {MAX_NOTES:,} notes")
    path_by_id: dict[str, str] = {}
    for note, path in paths.items():
        if (other := path_by_id.setdefault(note.id, path)) != path:
            raise RenderError("BAD_NOTE", f"{other!a} and {path!a} have one id: rename one of them")


def _answers(note: Note, query: Selection) -> bool:
    wanted = {fold(tag).lstrip("#") for tag in query.tags}
    return wanted <= set(map(fold, note.tags)) and all(_holds(note, f) for f in query.filters)


def _holds(note: Note, condition: Filter) -> bool:
    first, *nested = nfc(condition.path).split(".")
    value: Value = note.members
    for key in (fold(first), *nested):
        if not isinstance(value, dict) or key not in value:
            return False
        value = value[key]
    wanted = nfc(condition.value) if isinstance(condition.value, str) else condition.value
    # The types are compared too, because to Python True == 1.
    return any(
        item == wanted and isinstance(item, bool) == isinstance(wanted, bool)
        for item in items(value)
    )


def _around(start: Neighborhood, notes: list[Note], paths: Collection[str]) -> set[Note]:
    """The walk knows only `notes`, so what an excluded note links to decides nothing."""
    directory = Directory(notes, paths)
    if not (seed := directory.find(Target.named(start.note))):
        raise RenderError(
            "BAD_SELECTION", f"`from` names {start.note!r}, which is missing, ambiguous or excluded"
        )
    steps = defaultdict(set)
    for note in notes:
        targets = () if note.is_too_long else targets_in(note)
        linked = (directory.find(target, note.id) for target in targets)
        for other in (*filter(None, linked), *(other for _, other in directory.relations(note))):
            if start.direction != "in":
                steps[note].add(other)
            if start.direction != "out":
                steps[other].add(note)
    reached = {seed}
    for _ in range(start.depth):
        reached |= {other for note in reached for other in steps[note]}
    return reached
