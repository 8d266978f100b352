"""Options that several commands share."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.client.remote import Client
from gateway.data_folder import DEFAULT_PATH

Command = Callable[..., None]


def setting(name: str, description: str, default: object = None, **more: Any) -> Any:
    """Returns an option that is also a `SITEGATE_*` variable. `default` is only for its help."""
    variable = "SITEGATE_" + name.removeprefix("--").replace("-", "_").upper()
    shown = False if default is None else str(default)
    return typer.Option(name, help=description, envvar=variable, show_default=shown, **more)


def option_group(
    name: str, build: Callable[..., object], options: Iterable[Parameter]
) -> Callable[[Command], Command]:
    """Gives a command `options`. It gets what `build` makes of them, as its parameter `name`."""
    added = [option.replace(kind=Parameter.KEYWORD_ONLY) for option in options]

    def decorate(command: Command) -> Command:
        def run(**values: Any) -> None:
            group = build(**{option.name: values.pop(option.name) for option in added})
            command(**values, **{name: group})

        # Typer reads a command's options from its signature, and its help from its docstring.
        own = [each for each in signature(command).parameters.values() if each.name != name]
        vars(run)["__signature__"] = Signature(own + added)
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


Data = Annotated[
    Path, setting("--data", "The server's data folder.", DEFAULT_PATH, metavar="FOLDER")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Expect = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=2**53 - 2,
        metavar="REVISION",
        help="Fail unless the site is at this revision, the number of its latest change.",
        show_default="the present one",
    ),
]
Label = Annotated[str | None, typer.Option(help="A note for the list of versions.", metavar="TEXT")]
AllowNoIndex = Annotated[
    bool, typer.Option("--allow-no-index", help="Go on although the site gets no home page.")
]
Slug = Annotated[str, typer.Argument(help="The site's name, as `sitegate sites` lists it.")]


_URL = "The server's address."
_DATA = (
    "The server's data folder, which holds its address and credentials. Away from it, set "
    "SITEGATE_TOKEN, or for an operator's command OBJECT_PROXY_SECRET."
)
_connection = partial(setting, rich_help_panel="Finding the server")


def _client(
    url: Annotated[str | None, _connection("--url", _URL, "the data folder's")] = None,
    data: Annotated[
        Path, _connection("--data", _DATA, DEFAULT_PATH, metavar="FOLDER")
    ] = DEFAULT_PATH,
) -> Client:
    return Client(url, data)


with_client = option_group("client", _client, signature(_client).parameters.values())
