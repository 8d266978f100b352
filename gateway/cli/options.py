"""The arguments and options that several commands share."""

import signal
import sys
from functools import partial
from pathlib import Path

import click

from gateway.cli.declare import argument, built_by, option, setting
from gateway.client.remote import Client
from gateway.data_folder import DEFAULT_PATH
from gateway.errors import CommandError
from gateway.site.keys import check_key8, check_slug


def slug_of(context: click.Context, _: object, site: str | None) -> str | None:
    """Returns the slug of `SLUG` or `KEY8/SLUG`, and notes the namespace."""
    if site is None:
        return None
    key8, slash, slug = site.rpartition("/")
    if slash:
        check_key8(key8)
        context.meta["key8"] = key8
    check_slug(slug)
    return slug


def named_namespace() -> str | None:
    """Returns the KEY8 of a `KEY8/SLUG` on the command line."""
    return click.get_current_context().meta.get("key8")


def _client(url: str | None, data: Path, namespace: str | None = None) -> Client:
    if namespace is not None:
        check_key8(namespace)
    return Client(url, data, named_namespace() or namespace)


_connection = partial(setting, heading="Finding the server")
_SERVER = {
    "url": _connection("--url URL", "The server's address.", show_default="the data folder's"),
    "data": _connection(
        "--data FOLDER",
        "The server's data folder, which holds its address and credentials. Away from it, set "
        "SITEGATE_TOKEN, or as the operator OBJECT_PROXY_SECRET.",
        type=Path,
        default=DEFAULT_PATH,
    ),
}
_NAMESPACE = option("--namespace KEY8", "For the operator: act in this namespace.")

CLIENT = built_by(_client, **_SERVER)
NAMESPACE_CLIENT = built_by(_client, namespace=_NAMESPACE, **_SERVER)
REMOTE = built_by(Client.session, self=CLIENT)
NAMESPACE_REMOTE = built_by(Client.session, self=NAMESPACE_CLIENT)
PUBLISHING = built_by(partial(Client.session, needs="publish:write"), self=CLIENT)
STORAGE = built_by(Client.storage, self=CLIENT)

SITE = argument("SLUG", "The site's name, or for the operator KEY8/SLUG.", callback=slug_of)
JSON = option("--json", "Print the result as JSON.")
YES = option("--yes -y", "Do not ask.")
LABEL = option("--label TEXT", "A note for the list of versions.")
EXPECT = option(
    "--expect REVISION",
    "Fail unless the site is at this revision, the number of its latest change.",
    type=click.IntRange(0, 2**53 - 2),
    show_default="the present one",
)


def confirm(question: str) -> None:
    """Stops unless the answer on standard input is yes."""
    # An event loop would put Ctrl-C off until the question is answered.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was changed (in a script, use --yes)")
