"""Edits to snippets and style classes: reading them from a command line, and publishing them."""

import difflib
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gateway.client.output import (
    note,
    note_issues,
    printable,
    report,
    report_release,
    working_address,
)
from gateway.client.remote import Client, Json, given, settled_by_rerun
from gateway.errors import CommandError
from gateway.render.content import Snippet, StyleClass, preimage
from gateway.site.version import SNIPPETS, STYLE_CLASSES

NOUNS = {SNIPPETS: "snippet", STYLE_CLASSES: "style"}

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?")
_ARRAYS = {SNIPPETS: "snippetPatches", STYLE_CLASSES: "styleClassPatches"}
# A stored object may have other members, but a replacement may not.
_KNOWN = {
    member: {field.alias for field in model.model_fields.values()}
    for member, model in ((SNIPPETS, Snippet), (STYLE_CLASSES, StyleClass))
}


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


def patch_site(
    client: Client,
    slug: str,
    edits: Sequence[Edit],
    label: str | None,
    *,
    ask: bool,
    as_json: bool,
) -> None:
    def send(action: str) -> Json:
        path = f"/sites/{slug}/published-baseline/{action}"
        return client.call("POST", path, content=body)

    live = client.run(lambda remote: remote.live_version(slug), needs="publish:write")
    if not (patches := _patches(live["version"]["snapshot"], edits)):
        note(f"Nothing to publish: version {live['version']['versionNumber']:d} is already so")
        report(live, as_json, working_address(live["version"]))
        return
    body = _request(live["version"], patches | given(label=label), client.token())

    preview = send("preview")
    note(f"Preview: {printable(preview['urls']['workingPreviewUrl'])}")
    note_issues(preview["qualityReport"])
    if any(issue["severity"] == "error" for issue in preview["qualityReport"]["issues"]):
        raise CommandError("the patch cannot be published with these errors")
    if ask:
        _confirm(f"Publish this change to {slug}?")
    with settled_by_rerun("the patch"):
        reply = send("patch")
    report_release(reply, as_json, f"Published version {reply['version']['versionNumber']:d}")


def _patches(snapshot: Json, edits: Sequence[Edit]) -> dict[str, list[Json]]:
    """The patches that change something. Each is also shown to the user, as a diff."""
    edited: dict[tuple[str, str], Json] = {}
    for member, object_id, apply in edits:
        so_far = edited.get((member, object_id)) or object_in(snapshot, member, object_id)
        edited[member, object_id] = apply(so_far)
    patches: dict[str, list[Json]] = {}
    for (member, object_id), new in edited.items():
        if new == (old := object_in(snapshot, member, object_id)):
            continue
        new = {name: value for name, value in new.items() if name in _KNOWN[member]}
        note(printable(f"{NOUNS[member]} {object_id}"))
        for line in [*difflib.unified_diff([*_lines(old)], [*_lines(new)], n=1)][2:]:
            if not line.startswith("@@"):
                note(printable(f"{line[0]} {line[1:]}".expandtabs(4)))
        patch = {"id": object_id, "expectedSha256": preimage(old), "replacement": new}
        patches.setdefault(_ARRAYS[member], []).append(patch)
    return patches


def _lines(members: Json, prefix: str = "") -> Iterator[str]:
    for name, value in members.items():
        if isinstance(value, dict):
            yield from _lines(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield from (f"{prefix}{name}: {line}" for line in text.splitlines())


def _request(version: Json, members: Json, token: str) -> str:
    """The key follows from the rest, so that running the command again repeats the request."""
    request = {name: version[name] for name in ("siteId", "organizationId", "workspaceId")}
    request |= {"expectedVersionId": version["id"], **members}
    key = hashlib.sha256(json.dumps([token, request]).encode()).hexdigest()
    return json.dumps(request | {"idempotencyKey": key})


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was published (in a script, use --yes)")
