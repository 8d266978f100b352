"""The list of commands, and the one place where an error becomes a line of text."""

import sys

import typer

from gateway.cli import content, members, stores, tokens
from gateway.cli.publish import publish
from gateway.cli.serve import api, serve
from gateway.cli.sign import sign
from gateway.cli.sites import delete, sites, status
from gateway.cli.versions import patch, rollback, versions

app = typer.Typer(
    help="Publish and serve static sites from an object store.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, api, publish, sites, status, delete, versions, rollback, patch, sign):
    app.command()(command)
app.add_typer(content.snippets, name="snippet")
app.add_typer(content.styles, name="style")
app.add_typer(members.commands, name="member")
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
