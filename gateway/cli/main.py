"""The table of commands, and the one place where an error becomes a line of text."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

# The module in `commands` that has each command, under the command's own name. Only the module of
# the command that runs is imported, so that a client does not wait for the server's libraries.
COMMANDS = {
    "serve": "serve",
    "api": "serve",
    "emulate": "emulate",
    "publish": "publish",
    "sites": "sites",
    "status": "sites",
    "delete": "sites",
    "traffic": "traffic",
    "versions": "versions",
    "rollback": "versions",
    "previews": "previews",
    "promote": "previews",
    "diff": "files",
    "pull": "files",
    "retention": "retention",
    "purge": "retention",
    "protect": "protect",
    "domain": "domains",
    "patch": "content",
    "snippet": "content",
    "style": "content",
    "member": "members",
    "token": "tokens",
    "sign": "sign",
    "check": "stores",
    "copy": "stores",
    "gc": "stores",
    "layout": "stores",
}


def main() -> None:
    # httpx would import its own command, with click, rich and Pygments, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    # A large site's list of files is many small objects, which are not worth searching for cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.argv[1:] == ["--version"]:
        _print_version(True)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_sitegate)
    for name in COMMANDS.keys() & sys.argv[1:2] or COMMANDS:
        command = getattr(import_module(f"gateway.cli.commands.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name)(command)
    try:
        app()
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        sys.exit(f"sitegate: {message}")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sitegate {version('sitegate')}")
        sys.exit()


def _sitegate(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Publish and serve static sites from an object store."""


def _explain(error: Exception) -> str | None:
    """Returns the message of an error that the user can put right, or None for a bug."""
    from ssl import SSLCertVerificationError

    from gateway.client.output import printable_lines
    from gateway.errors import SitegateError
    from signer import StorageError

    if isinstance(error, OSError) and error.filename:
        return printable_lines(f"{error.filename}: {error.strerror}")
    if not isinstance(error, SitegateError | StorageError | OSError):
        return None
    advice = ". The certificate is not trusted: if a private authority signed it, set SSL_CERT_FILE"
    cause: BaseException | None = error
    while cause and not isinstance(cause, SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    return printable_lines(f"{error}{advice if cause else ''}")
