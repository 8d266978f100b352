"""`sitegate snippet` and `sitegate style`: adding and removing what `sitegate patch` changes."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli.options import AsJson, Data, Slug, Url, given

snippets = typer.Typer(help="Add code to every page of a live site.", no_args_is_help=True)
styles = typer.Typer(help="Add a CSS rule to every page of a live site.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", help="Its name in `sitegate patch`.")]


class Slot(StrEnum):
    HEAD = "head"
    BODY_START = "body-start"
    BODY_END = "body-end"


@snippets.command("add")
def add_snippet(
    slug: Slug,
    name: Id,
    file: Annotated[Path, typer.Argument(help="Markup if it starts with <, or else a script.")],
    slot: Annotated[Slot, typer.Option(help="Where it goes in each page.")] = Slot.HEAD,
    disabled: Annotated[
        bool, typer.Option("--disabled", help="Leave it off, to preview it with `patch --enable`.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Publish the live site with one more snippet."""
    from gateway.cli.edits import read_code

    code = read_code(file)
    snippet = {"id": name, "label": name, "slot": slot, "code": code, "enabled": not disabled}
    _publish(slug, "codeSnippets", name, snippet, as_json, given(url=url, data=data))


@snippets.command("remove")
def remove_snippet(
    slug: Slug, name: Id, as_json: AsJson = False, url: Url = None, data: Data = None
) -> None:
    """Publish the live site without a snippet."""
    _publish(slug, "codeSnippets", name, None, as_json, given(url=url, data=data))


@styles.command("add")
def add_style(
    slug: Slug,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="The CSS class; also the id.")],
    declarations: Annotated[list[str], typer.Argument(metavar="PROPERTY=VALUE...")],
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Publish the live site with one more style class."""
    from gateway.cli.edits import restyled

    name = name.removeprefix(".")
    style = restyled({"id": name, "name": name, "targetKind": name, "style": {}}, declarations)
    _publish(slug, "styleClasses", name, style, as_json, given(url=url, data=data))


@styles.command("remove")
def remove_style(
    slug: Slug, name: Id, as_json: AsJson = False, url: Url = None, data: Data = None
) -> None:
    """Publish the live site without a style class."""
    _publish(slug, "styleClasses", name, None, as_json, given(url=url, data=data))


def _publish(
    slug: str,
    member: str,
    name: str,
    new: dict[str, Any] | None,
    as_json: bool,
    client: dict[str, Any],
) -> None:
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.edits import NOUNS, object_in
    from gateway.cli.history import note_issues
    from gateway.cli.mistakes import CommandError
    from gateway.cli.output import note, printable, report
    from gateway.cli.pending import Change
    from gateway.cli.remote import Json, Remote, with_remote

    settings, noun = ClientSettings(**client), NOUNS[member]

    async def replace_list(remote: Remote) -> Json:
        live = (await remote.live_version(slug))["version"]
        objects, number = live["snapshot"].get(member, []), live["versionNumber"]
        change = Change(settings, remote, slug)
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
        receipt = await change.make("PUT", wanted, route="/content", present=number, expect=expect)
        note(f"Published version {receipt['version']['versionNumber']:d}")
        note_issues(receipt.get("qualityReport"))
        return receipt

    receipt = with_remote(settings, replace_list)
    report(receipt, as_json, printable(receipt["site"]["url"]))
