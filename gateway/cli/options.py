"""How commands declare their options, and the options that several share."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from gateway.cli.help import Option
from gateway.client.remote import Client
from gateway.data_folder import DEFAULT_PATH
from gateway.site.keys import check_key8, check_slug

Handler = Callable[..., None]
Decorator = Callable[[Handler], Handler]


def argument(name: str, text: str, **more: Any) -> Decorator:
    return click.argument(name, help=text, **more)


def option(usage: str, text: str, name: str = "", **more: Any) -> Decorator:
    """Declares an option by its usage, such as `--label TEXT`, for the parameter `name`."""
    names = [word for word in usage.split() if word.startswith("-")] + [name] * bool(name)
    metavar = next((word for word in usage.split() if not word.startswith("-")), None)
    return click.option(*names, cls=Option, help=text, metavar=metavar, **more)


flag = partial(option, is_flag=True)


def setting(usage: str, text: str, **more: Any) -> Decorator:
    """Declares an option that is also a `SITEGATE_*` variable."""
    variable = usage.split()[0].removeprefix("--").replace("-", "_").upper()
    return option(usage, text, envvar=f"SITEGATE_{variable}", **more)


def combined(*decorators: Decorator) -> Decorator:
    def decorate(handler: Handler) -> Handler:
        for each in reversed(decorators):
            handler = each(handler)
        return handler

    return decorate


def slug_of(context: click.Context, _: object, site: str | None) -> str | None:
    """Returns the slug of `SLUG` or `KEY8/SLUG`, and leaves the namespace for the client."""
    if site is None:
        return None
    key8, slash, slug = site.rpartition("/")
    _note_namespace(context, _, key8 if slash else None)
    check_slug(slug)
    return slug


def _note_namespace(context: click.Context, _: object, key8: str | None) -> None:
    if key8 is not None:
        check_key8(key8)
        context.meta["key8"] = key8


site_argument = argument(
    "slug", "The site's name, or for the operator KEY8/SLUG.", callback=slug_of
)
namespace_option = option(
    "--namespace KEY8",
    "For the operator: act in this namespace.",
    callback=_note_namespace,
    expose_value=False,
)
data_option = setting("--data FOLDER", "The server's data folder.", type=Path, default=DEFAULT_PATH)
json_flag = flag("--json", "Print the result as JSON.", "as_json")
yes_flag = flag("--yes -y", "Do not ask.")
label_option = option("--label TEXT", "A note for the list of versions.")
no_index_flag = flag("--allow-no-index", "Go on although the site gets no home page.")
expect_option = option(
    "--expect REVISION",
    "Fail unless the site is at this revision, the number of its latest change.",
    type=click.IntRange(0, 2**53 - 2),
    show_default="the present one",
)

_connection = partial(setting, heading="Finding the server")


def with_client(handler: Handler) -> Handler:
    """Gives a command the options that find the server, as its parameter `client`."""

    @_connection("--url URL", "The server's address.", show_default="the data folder's")
    @_connection(
        "--data FOLDER",
        "The server's data folder, which holds its address and credentials. Away from it, set "
        "SITEGATE_TOKEN, or as the operator OBJECT_PROXY_SECRET.",
        type=Path,
        default=DEFAULT_PATH,
    )
    @wraps(handler)
    def run(url: str | None, data: Path, **values: Any) -> None:
        handler(client=Client(url, data, click.get_current_context().meta.get("key8")), **values)

    return run


def confirm(question: str) -> None:
    """Stops unless a person in a terminal agrees. A script is not asked."""
    if sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)
