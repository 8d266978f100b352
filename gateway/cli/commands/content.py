"""`sitegate snippet` and `style` add and remove, and `sitegate patch` changes what they added."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import get_args

from click import Choice

from gateway.cli.declare import argument, command, option
from gateway.cli.help import Group
from gateway.cli.options import JSON, LABEL, PUBLISHING, SITE, YES, confirm
from gateway.client.output import (
    note,
    note_issues,
    printable,
    report,
    report_release,
    working_address,
)
from gateway.client.pending import PendingChange
from gateway.client.reading import read_text
from gateway.client.remote import Json, Remote, given, settled_by_rerun
from gateway.errors import CommandError
from gateway.render.content import Snippet, StyleClass, preimage
from gateway.render.markup import Slot
from gateway.site.version import SNIPPETS, STYLE_CLASSES

snippet = Group(help="Add code to every page, or remove it.")
style = Group(help="Add a CSS rule to every page, or remove it.")

_ID = argument("ID", "Its name, which `sitegate patch` takes.")
_SLOTS = get_args(Slot)
_NOUNS = {SNIPPETS: "snippet", STYLE_CLASSES: "style"}
_PATCHES: dict[str, tuple[str, type[Snippet | StyleClass]]] = {
    SNIPPETS: ("snippetPatches", Snippet),
    STYLE_CLASSES: ("styleClassPatches", StyleClass),
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?")


@command()
async def patch(
    slug: str = SITE,
    disable: Sequence[str] = option("--disable ID", "Switch a snippet off.", multiple=True),
    enable: Sequence[str] = option("--enable ID", "Switch a snippet on.", multiple=True),
    codes: Sequence[str] = option("--code ID=FILE", "Replace a snippet's code.", multiple=True),
    styles: Sequence[str] = option(
        "--style ID.PROPERTY=VALUE", "Set a style's property; no value removes it.", multiple=True
    ),
    label: str | None = LABEL,
    yes: bool = YES,
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Change a site's snippets or styles.

    It shows the change and a link to a preview, and asks before it publishes. The site's files and
    its draft stay.

    sitegate patch docs --disable stats --style hero.color=navy
    """
    if not (disable or enable or codes or styles):
        raise CommandError("say what to change, with --disable, --enable, --code or --style")
    live = await remote.live_version(slug)
    version = live["version"]
    edited = deepcopy(version["snapshot"])
    for name in (*disable, *enable):
        _object_in(edited, SNIPPETS, name)["enabled"] = name in enable
    for name, file in (_parts("(.+?)=(.+)", text, "ID=FILE") for text in codes):
        _object_in(edited, SNIPPETS, name)["code"] = read_text(Path(file))
    for text in styles:
        name, declaration = _parts(r"(.+?)\.([^.=]+=.*)", text, "ID.PROPERTY=VALUE")
        _restyle(_object_in(edited, STYLE_CLASSES, name), [declaration])
    if not (patches := _patches(version["snapshot"], edited)):
        note(f"Nothing to publish: version {version['versionNumber']:d} is already so")
        report(live, as_json, working_address(version))
        return

    body = {name: version[name] for name in ("siteId", "organizationId", "workspaceId")}
    body |= {"expectedVersionId": version["id"], **patches, **given(label=label)}
    # The key follows from the rest, so that running the command again repeats the request.
    key = hashlib.sha256(json.dumps([remote.identity, body]).encode()).hexdigest()
    route, request = f"/sites/{slug}/published-baseline", json.dumps(body | {"idempotencyKey": key})
    preview = await remote.call("POST", f"{route}/preview", content=request)
    note(f"Preview: {printable(preview['urls']['workingPreviewUrl'])}")
    note_issues(preview["qualityReport"])
    if any(issue["severity"] == "error" for issue in preview["qualityReport"]["issues"]):
        raise CommandError("the patch cannot be published with these errors")
    if not yes:
        confirm(f"Publish this change to {slug}?")
    with settled_by_rerun("the patch"):
        reply = await remote.call("POST", f"{route}/patch", content=request)
    report_release(reply, as_json, f"Published version {reply['version']['versionNumber']:d}")


@command(snippet, "add")
async def add_snippet(
    slug: str = SITE,
    name: str = _ID,
    file: Path = argument("FILE", "Markup if it starts with <, or else a script.", type=Path),
    slot: str = option(
        f"--slot {'|'.join(_SLOTS)}", "Where it goes.", type=Choice(_SLOTS), default="head"
    ),
    disabled: bool = option("--disabled", "Leave it off, to preview it with `patch --enable`."),
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Publish the live site with one more snippet.

    It stays through later publications.

    sitegate snippet add docs stats stats.js
    """
    new = {"id": name, "label": name, "slot": slot, "code": read_text(file)}
    await _publish(remote, slug, SNIPPETS, name, new | {"enabled": not disabled}, as_json)


@command(snippet, "remove")
async def remove_snippet(
    slug: str = SITE, name: str = _ID, as_json: bool = JSON, remote: Remote = PUBLISHING
) -> None:
    """Publish the live site without a snippet."""
    await _publish(remote, slug, SNIPPETS, name, None, as_json)


@command(style, "add")
async def add_style(
    slug: str = SITE,
    name: str = argument("CLASS", "The CSS class; also the id."),
    declarations: Sequence[str] = argument(
        "PROPERTY=VALUE", "CSS declarations.", nargs=-1, required=True
    ),
    as_json: bool = JSON,
    remote: Remote = PUBLISHING,
) -> None:
    """Publish the live site with one more style class.

    It stays through later publications.

    sitegate style add docs hero color=navy border-radius=4
    """
    name = name.removeprefix(".")
    new = {"id": name, "name": name, "targetKind": name, "style": {}}
    _restyle(new, declarations)
    await _publish(remote, slug, STYLE_CLASSES, name, new, as_json)


@command(style, "remove")
async def remove_style(
    slug: str = SITE, name: str = _ID, as_json: bool = JSON, remote: Remote = PUBLISHING
) -> None:
    """Publish the live site without a style class."""
    await _publish(remote, slug, STYLE_CLASSES, name, None, as_json)


async def _publish(
    remote: Remote, slug: str, member: str, name: str, new: Json | None, as_json: bool
) -> None:
    """Publishes the live site with a `new` snippet or style class, or without the one so named."""
    live, noun = (await remote.live_version(slug))["version"], _NOUNS[member]
    objects, number = live["snapshot"].get(member, []), live["versionNumber"]
    change = PendingChange(remote, slug)
    label = f"{'Add' if new else 'Remove'} {noun} {name[:100]}"
    earlier = change.earlier.body if change.earlier else {}
    if earlier.get("label") == label and (new is None or new in earlier[member]):
        objects = earlier[member]  # The live site may have the change already.
    elif new is None:
        objects.remove(_object_in(live["snapshot"], member, name))
    elif any(each["id"] == name for each in objects):
        raise CommandError(f"the live site has a {noun} {name!r}: change it with `sitegate patch`")
    else:
        objects.append(new)
    # A resumed request keeps its own revision. A new list fits only the one that was read.
    expect = None if objects is earlier.get(member) else number
    wanted = {member: objects, "label": label}
    receipt = await change.make("PUT", wanted, route="/content", present=number, expect=expect)
    note_issues(receipt["qualityReport"])
    report_release(receipt, as_json, f"Published version {receipt['site']['revision']:d}")


def _object_in(snapshot: Json, member: str, object_id: str) -> Json:
    objects: dict[str, Json] = {each["id"]: each for each in snapshot.get(member, [])}
    if object_id not in objects:
        noun, known = _NOUNS[member], ", ".join(map(repr, objects))
        advice = f"it has {known}" if known else f"see `sitegate {noun} add`"
        raise CommandError(f"the live site has no {noun} {object_id!r}: {advice}")
    return objects[object_id]


def _restyle(style_class: Json, declarations: Iterable[str]) -> None:
    for text in declarations:
        name, value = _parts("(.+?)=(.*)", text, "PROPERTY=VALUE")
        name = re.sub("-([a-z])", lambda dash: dash[1].upper(), name)  # CSS's spelling works too.
        style_class["style"][name] = json.loads(value) if _NUMBER.fullmatch(value) else value
        if not value:
            del style_class["style"][name]


def _parts(pattern: str, text: str, form: str) -> tuple[str, ...]:
    if match := re.fullmatch(pattern, text):
        return match.groups()
    raise CommandError(f"{text!r} is not {form}")


def _patches(snapshot: Json, edited: Json) -> dict[str, list[Json]]:
    """Returns the patches that lead to `edited`, and shows each to the user as a diff."""
    patches: dict[str, list[Json]] = {}
    for member, (array, model) in _PATCHES.items():
        # A stored object may have other members, but a replacement may not.
        known = {field.alias for field in model.model_fields.values()}
        for old, new in zip(snapshot.get(member, []), edited.get(member, []), strict=True):
            if new == old:
                continue
            new = {name: value for name, value in new.items() if name in known}
            note(printable(f"{_NOUNS[member]} {old['id']}"))
            for line in [*difflib.unified_diff([*_lines(old)], [*_lines(new)], n=1)][2:]:
                if not line.startswith("@@"):
                    note(printable(f"{line[0]} {line[1:]}".expandtabs(4)))
            change = {"id": old["id"], "expectedSha256": preimage(old), "replacement": new}
            patches.setdefault(array, []).append(change)
    return patches


def _lines(members: Json, prefix: str = "") -> Iterator[str]:
    for name, value in members.items():
        if isinstance(value, dict):
            yield from _lines(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield from (f"{prefix}{name}: {line}" for line in text.splitlines())
