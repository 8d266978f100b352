"""Changes to snippets and style classes, as the command line spells them."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gateway.cli.mistakes import CommandError
from gateway.publishing.commit.snapshots import SNIPPETS, STYLE_CLASSES, Json

NOUNS = {SNIPPETS: "snippet", STYLE_CLASSES: "style"}

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?")


class Edit(NamedTuple):
    member: str  # of content
    id: str
    apply: Callable[[Json], Json]


def parse_edits(
    disable: Iterable[str], enable: Iterable[str], code: Iterable[str], style: Iterable[str]
) -> list[Edit]:
    edits = [Edit(SNIPPETS, each, partial(_with, enabled=False)) for each in disable]
    edits += (Edit(SNIPPETS, each, partial(_with, enabled=True)) for each in enable)
    for text in code:
        snippet_id, file = _parts("(.+?)=(.+)", text, "ID=FILE")
        edits.append(Edit(SNIPPETS, snippet_id, partial(_with, code=read_code(Path(file)))))
    for text in style:
        style_id, declaration = _parts(r"(.+?)\.([^.=]+=.*)", text, "ID.PROPERTY=VALUE")
        edits.append(Edit(STYLE_CLASSES, style_id, partial(restyled, declarations=[declaration])))
    if not edits:
        raise CommandError("say what to change, with --disable, --enable, --code or --style")
    return edits


def restyled(style_class: Json, declarations: Iterable[str]) -> Json:
    style = dict(style_class["style"])
    for text in declarations:
        name, value = _parts("(.+?)=(.*)", text, "PROPERTY=VALUE")
        name = re.sub("-([a-z])", lambda dash: dash[1].upper(), name)  # CSS's spelling works too
        style[name] = json.loads(value) if _NUMBER.fullmatch(value) else value
    return style_class | {"style": {name: value for name, value in style.items() if value != ""}}


def read_code(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError(f"{file} is not UTF-8 text") from None


def object_in(snapshot: Json, member: str, object_id: str) -> Json:
    objects: dict[str, Json] = {each["id"]: each for each in snapshot.get(member, [])}
    if object_id not in objects:
        noun, known = NOUNS[member], ", ".join(map(repr, objects))
        advice = f"it has {known}" if known else f"see `sitegate {noun} add`"
        raise CommandError(f"the live site has no {noun} {object_id!r}: {advice}")
    return objects[object_id]


def _with(old: Json, **members: object) -> Json:
    return old | members


def _parts(pattern: str, text: str, form: str) -> tuple[str, ...]:
    if match := re.fullmatch(pattern, text):
        return match.groups()
    raise CommandError(f"{text!r} is not {form}")
