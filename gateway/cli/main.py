"""The list of commands, and the one place where an error becomes a line of text."""

import sys

import typer

from gateway.cli import stores, tokens
from gateway.cli.publish import publish
from gateway.cli.serve import api, serve
from gateway.cli.sign import sign
from gateway.cli.sites import delete, sites, status

app = typer.Typer(
    help="Publish and serve static sites from an object store.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, api, publish, sites, status, delete, sign):
    app.command()(command)
app.add_typer(tokens.commands, name="token")
app.add_typer(stores.commands)


def main() -> None:
    try:
        app()
    except Exception as error:
        from gateway.cli.mistakes import explain

        if (message := explain(error)) is None:
            raise
        sys.exit(f"sitegate: {message}")
