"""Which notes are published. Nothing that comes after this sees the text of any other."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gateway.render.errors import RenderError
from gateway.render.markdown.front_matter import Value, items
from gateway.render.markdown.links import Directory, Target, target_of
from gateway.render.markdown.notes import Note
from gateway.render.markdown.options import Filter, Neighborhood, Selection
from gateway.render.markdown.syntax import inlines
from gateway.render.markdown.text import fold, id_of, nfc
from gateway.site import globs

MAX_GLOB_WORK = 10**9  # characters of patterns times characters of paths


def select(sources: Mapping[str, bytes], selection: Selection) -> list[Note]:
    """In the order of their ids."""
    patterns = selection.include_globs + selection.exclude_globs
    if sum(map(len, patterns)) * sum(map(len, sources)) > MAX_GLOB_WORK:
        raise RenderError("BAD_SELECTION", "Too many long globs for this vault: name folders")
    # A slip of letter case must not publish a note, so exclusions ignore it.
    is_excluded = _path_test(selection.excludes, selection.exclude_globs, spelled=fold)
    read = (
        Note(path, sources[path])
        for path in sorted(sources, key=id_of)
        if not is_excluded(id_of(path))
    )
    allowed = [note for note in read if not note.is_private]

    has_query = bool(selection.tags or selection.filters)
    if not (selection.includes or selection.include_globs or has_query or selection.from_):
        return allowed
    is_included = _path_test(selection.includes, selection.include_globs, spelled=nfc)
    near = _around(selection.from_, allowed, sources) if selection.from_ else set()
    return [
        note
        for note in allowed
        if is_included(note.id) or note in near or (has_query and _answers(note, selection))
    ]


def _path_test(
    names: list[str], patterns: list[str], spelled: Callable[[str], str]
) -> Callable[[str], bool]:
    def tidy(selector: str) -> str:
        return spelled(selector).strip().replace("\\", "/").removeprefix("./").strip("/")

    ids = {id_of(tidy(name)) for name in names if not name.endswith("/")}
    folders = tuple("" if name in (".", "./", "/") else f"{tidy(name)}/" for name in names)
    matches = globs.matcher(tidy(glob + "**" if glob.endswith("/") else glob) for glob in patterns)

    def test(note_id: str) -> bool:
        name = spelled(note_id)
        return name in ids or name.startswith(folders) or matches(name) or matches(f"{name}.md")

    return test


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
    # To Python, True == 1.
    return any(
        item == wanted and isinstance(item, bool) == isinstance(wanted, bool)
        for item in items(value)
    )


def _around(start: Neighborhood, notes: list[Note], all_paths: Collection[str]) -> set[Note]:
    """The walk knows only `notes`, so what an excluded note links to decides nothing."""
    directory = Directory(notes, map(id_of, all_paths))
    if not (seed := directory.find(Target(start.note))):
        raise RenderError(
            "BAD_SELECTION", f"`from` names {start.note!r}, which is missing, ambiguous or excluded"
        )
    steps = defaultdict(set)
    for note in notes:
        targets = filter(None, map(target_of, inlines(note.parse())))
        linked = (directory.find(target, note.id) for target in targets if target.name)
        for other in (*filter(None, linked), *(other for _, other in directory.relations(note))):
            if start.direction != "in":
                steps[note].add(other)
            if start.direction != "out":
                steps[other].add(note)
    reached = {seed}
    for _ in range(start.depth):
        reached |= {other for note in reached for other in steps[note]}
    return reached
