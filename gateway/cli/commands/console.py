"""`sitegate console`."""

import click

from gateway.cli.help import command
from gateway.cli.options import flag, option, with_client
from gateway.client.remote import Client


@command()
@option("--port PORT", "By default, a free one.", type=click.IntRange(0, 65_535))
@flag("--no-browser", "Only print the address.")
@with_client
def console(client: Client, port: int | None, no_browser: bool) -> None:
    """See and run your sites in a browser.

    With the signing secret it shows every site, and with a token that token's.
    """
    from gateway.console.server import run_console  # `--help` needs no server.

    run_console(client, port or 0, open_browser=not no_browser)
