"""`sitegate snippet` and `style` add and remove, and `sitegate patch` changes what they added."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli.options import AsJson, Label, Slug, with_client
from gateway.cli.patching import NOUNS, object_in, parse_edits, patch_site, read_code, restyled
from gateway.client.output import note_issues, report_release
from gateway.client.pending import Change
from gateway.client.remote import Client, Json, Remote
from gateway.errors import CommandError

snippet = typer.Typer(help="Add code to every page, or remove it.")
style = typer.Typer(help="Add a CSS rule to every page, or remove it.")

Id = Annotated[str, typer.Argument(metavar="ID", help="Its name, which `sitegate patch` takes.")]


class Slot(StrEnum):
    HEAD = "head"
    BODY_START = "body-start"
    BODY_END = "body-end"


@with_client
def patch(
    client: Client,
    slug: Slug,
    disable: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Switch a snippet off.")
    ] = None,
    enable: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Switch a snippet on.")
    ] = None,
    code: Annotated[
        list[str] | None, typer.Option(metavar="ID=FILE", help="Replace a snippet's code.")
    ] = None,
    style: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID.PROPERTY=VALUE", help="Set a style's property; no value removes it."
        ),
    ] = None,
    label: Label = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Publish without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change a site's snippets or styles.

    It shows the change and a link to a preview, and asks before it publishes. The site's files and
    its draft stay.

    sitegate patch docs --disable stats --style hero.color=navy
    """
    edits = parse_edits(disable or (), enable or (), code or (), style or ())
    patch_site(client, slug, edits, label, ask=not yes, as_json=as_json)


@snippet.command("add")
@with_client
def add_snippet(
    client: Client,
    slug: Slug,
    name: Id,
    file: Annotated[Path, typer.Argument(help="Markup if it starts with <, or else a script.")],
    slot: Annotated[Slot, typer.Option(metavar="|".join(Slot), help="Where it goes.")] = Slot.HEAD,
    disabled: Annotated[
        bool, typer.Option("--disabled", help="Leave it off, to preview it with `patch --enable`.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Publish the live site with one more snippet.

    It stays through later publications.

    sitegate snippet add docs stats stats.js
    """
    code = read_code(file)
    new = {"id": name, "label": name, "slot": slot, "code": code, "enabled": not disabled}
    _publish(client, slug, "codeSnippets", name, new, as_json)


@snippet.command("remove")
@with_client
def remove_snippet(client: Client, slug: Slug, name: Id, as_json: AsJson = False) -> None:
    """Publish the live site without a snippet."""
    _publish(client, slug, "codeSnippets", name, None, as_json)


@style.command("add")
@with_client
def add_style(
    client: Client,
    slug: Slug,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="The CSS class; also the id.")],
    declarations: Annotated[
        list[str], typer.Argument(metavar="PROPERTY=VALUE", help="CSS declarations.")
    ],
    as_json: AsJson = False,
) -> None:
    """Publish the live site with one more style class.

    It stays through later publications.

    sitegate style add docs hero color=navy border-radius=4
    """
    name = name.removeprefix(".")
    new = restyled({"id": name, "name": name, "targetKind": name, "style": {}}, declarations)
    _publish(client, slug, "styleClasses", name, new, as_json)


@style.command("remove")
@with_client
def remove_style(client: Client, slug: Slug, name: Id, as_json: AsJson = False) -> None:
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
