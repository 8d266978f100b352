"""`sitegate snippet` and `style` add and remove, and `sitegate patch` changes what they added."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gateway.cli.help import Group, command
from gateway.cli.options import (
    argument,
    flag,
    json_flag,
    label_option,
    option,
    site_argument,
    with_client,
    yes_flag,
)
from gateway.cli.patching import NOUNS, object_in, parse_edits, patch_site, read_code, restyled
from gateway.client.output import note_issues, report_release
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote
from gateway.errors import CommandError

snippet = Group(help="Add code to every page, or remove it.")
style = Group(help="Add a CSS rule to every page, or remove it.")

_id_argument = argument("name", "Its name, which `sitegate patch` takes.", metavar="ID")
_SLOTS = ("head", "body-start", "body-end")


@command()
@site_argument
@option("--disable ID", "Switch a snippet off.", multiple=True)
@option("--enable ID", "Switch a snippet on.", multiple=True)
@option("--code ID=FILE", "Replace a snippet's code.", multiple=True)
@option("--style ID.PROPERTY=VALUE", "Set a style's property; no value removes it.", multiple=True)
@label_option
@yes_flag
@json_flag
@with_client
def patch(
    client: Client,
    slug: str,
    disable: Sequence[str],
    enable: Sequence[str],
    code: Sequence[str],
    style: Sequence[str],
    label: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Change a site's snippets or styles.

    It shows the change and a link to a preview, and asks before it publishes. The site's files and
    its draft stay.

    sitegate patch docs --disable stats --style hero.color=navy
    """
    edits = parse_edits(disable, enable, code, style)
    patch_site(client, slug, edits, label, ask=not yes, as_json=as_json)


@snippet.command("add")
@site_argument
@_id_argument
@argument("file", "Markup if it starts with <, or else a script.", type=Path)
@option(f"--slot {'|'.join(_SLOTS)}", "Where it goes.", type=click.Choice(_SLOTS), default="head")
@flag("--disabled", "Leave it off, to preview it with `patch --enable`.")
@json_flag
@with_client
def add_snippet(
    client: Client, slug: str, name: str, file: Path, slot: str, disabled: bool, as_json: bool
) -> None:
    """Publish the live site with one more snippet.

    It stays through later publications.

    sitegate snippet add docs stats stats.js
    """
    code = read_code(file)
    new = {"id": name, "label": name, "slot": slot, "code": code, "enabled": not disabled}
    _publish(client, slug, "codeSnippets", name, new, as_json)


@snippet.command("remove")
@site_argument
@_id_argument
@json_flag
@with_client
def remove_snippet(client: Client, slug: str, name: str, as_json: bool) -> None:
    """Publish the live site without a snippet."""
    _publish(client, slug, "codeSnippets", name, None, as_json)


@style.command("add")
@site_argument
@argument("name", "The CSS class; also the id.", metavar="CLASS")
@argument("declarations", "CSS declarations.", nargs=-1, required=True, metavar="PROPERTY=VALUE")
@json_flag
@with_client
def add_style(
    client: Client, slug: str, name: str, declarations: Sequence[str], as_json: bool
) -> None:
    """Publish the live site with one more style class.

    It stays through later publications.

    sitegate style add docs hero color=navy border-radius=4
    """
    name = name.removeprefix(".")
    new = restyled({"id": name, "name": name, "targetKind": name, "style": {}}, declarations)
    _publish(client, slug, "styleClasses", name, new, as_json)


@style.command("remove")
@site_argument
@_id_argument
@json_flag
@with_client
def remove_style(client: Client, slug: str, name: str, as_json: bool) -> None:
    """Publish the live site without a style class."""
    _publish(client, slug, "styleClasses", name, None, as_json)


def _publish(
    client: Client, slug: str, member: str, name: str, new: dict[str, Any] | None, as_json: bool
) -> None:
    noun = NOUNS[member]

    async def replace_list(remote: Remote) -> Json:
        live = (await remote.live_version(slug))["version"]
        objects, number = live["snapshot"].get(member, []), live["versionNumber"]
        change = Change(remote, slug)
        label = f"{'Add' if new else 'Remove'} {noun} {name[:100]}"
        earlier = change.earlier.body if change.earlier else {}
        if earlier.get("label") == label and (new is None or new in earlier[member]):
            objects = earlier[member]  # the live site may have the change already
        elif new is None:
            objects.remove(object_in(live["snapshot"], member, name))
        elif any(each["id"] == name for each in objects):
            raise CommandError(
                f"the live site has a {noun} {name!r}: change it with `sitegate patch`"
            )
        else:
            objects.append(new)
        # A resumed request keeps its own revision. A new list fits only the one that was read.
        expect = None if objects is earlier.get(member) else number
        wanted = {member: objects, "label": label}
        return await change.make("PUT", wanted, route="/content", present=number, expect=expect)

    receipt = client.run(replace_list, needs="publish:write")
    note_issues(receipt["qualityReport"])
    report_release(receipt, as_json, f"Published version {receipt['site']['revision']:d}")
