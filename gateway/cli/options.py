"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def setting(name: str, description: str, default: object = None, **more: Any) -> Any:
    """An option that is also a `SITEGATE_*` variable. Left out, it takes the setting's default."""
    variable = "SITEGATE_" + name.removeprefix("--").replace("-", "_").upper()
    shown = False if default is None else str(default)
    return typer.Option(name, help=description, envvar=variable, show_default=shown, **more)


def repeated(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{description} Can be repeated.")


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


Data = Annotated[Path | None, setting("--data", "The server's data folder.", ".sitegate")]
Url = Annotated[
    str | None, setting("--url", "The gateway's address.", "the one in the data folder")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Expect = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=2**53 - 2,
        metavar="REVISION",
        help="Fail unless the site is at this revision.",
        show_default="the present one",
    ),
]
Label = Annotated[str | None, typer.Option(help="A note for the list of versions.")]
Slug = Annotated[str, typer.Argument(help="The site's name in its address.")]

# `serve` also reads these options from variables. `publish` must not, because in the server's
# environment they describe the server's folder, and not the one that is being published.
SLUG_HELP = "The site's name in its address. By default it is made from the folder's."
INCLUDE_HIDDEN_HELP = "Publish dot files that match. Can be repeated."
FOLLOW_LINKS_HELP = "Publish the targets of links that leave the folder."
KEEP_ASSETS_HELP = "Keep the live build's matching files, for tabs left open. Can be repeated."
