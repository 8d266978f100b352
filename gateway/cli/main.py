"""The table of commands, and the one place where an error becomes a line of text."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from gateway.cli.help import Command, Group

# Under each heading are the modules of `commands`, with the commands that they hold. Only the one
# that runs is imported, so that a client does not wait for the server's libraries.
COMMANDS = {
    "Every day": {
        "publish": ["publish"],
        "serve": ["serve"],
        "sites": ["sites", "status", "delete"],
        "versions": ["versions", "rollback"],
        "traffic": ["traffic"],
    },
    "Reviewing a build": {"previews": ["previews", "promote"], "files": ["diff", "pull"]},
    "Changing a site without a build": {"content": ["snippet", "style", "patch"]},
    "For the owner of the sites": {
        "protect": ["protect"],
        "members": ["member"],
        "retention": ["retention", "purge"],
    },
    "For the operator of the server": {
        "tokens": ["token"],
        "domains": ["domain"],
        "stores": ["check", "copy", "gc", "layout"],
        "serve": ["api"],
    },
    "For developers of a publishing service": {"emulate": ["emulate"], "sign": ["sign"]},
}


def command_line(only: str | None = None) -> Group:
    """Returns the `sitegate` command. If `only` names one of its commands, it has no other."""
    listed = {
        name: (module, heading)
        for heading, modules in COMMANDS.items()
        for module, names in modules.items()
        for name in names
    }
    root = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, rich_markup_mode=None)
    root.callback()(_sitegate)
    for name in listed.keys() & {only} or listed:
        module, heading = listed[name]
        command = getattr(import_module(f"gateway.cli.commands.{module}"), name)
        if isinstance(command, typer.Typer):
            for each in command.registered_commands:
                each.cls = Command
            root.add_typer(
                command, name=name, cls=Group, no_args_is_help=True, rich_help_panel=heading
            )
        else:
            root.command(name, cls=Command, rich_help_panel=heading)(command)
    built = typer.main.get_command(root)
    assert isinstance(built, Group)
    # Typer puts groups after the other commands.
    built.commands = {name: built.commands[name] for name in listed if name in built.commands}
    return built


def main() -> None:
    # httpx would import its own command, with click, rich and Pygments, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    # A large site's list of files is many small objects, which are not worth searching for cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.argv[1:] == ["--version"]:
        _print_version(True)
    command = command_line(next(iter(sys.argv[1:]), None))
    try:
        command(prog_name="sitegate")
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
    """Publish and serve static sites from an object store.

    sitegate serve dist      # run a server, with this folder as a site
    sitegate publish dist    # publish to a server that is running
    sitegate COMMAND --help  # all about one command

    Commands that run where the server was started find it by themselves. Anywhere else, set
    SITEGATE_URL and SITEGATE_TOKEN.
    """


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
