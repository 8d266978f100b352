"""The table of commands, and the one place where an error becomes a line of text."""

import atexit
import gc
import signal
import sys
from importlib import import_module

import click

from gateway.cli.help import Group, Option

# Under each heading are the modules of `commands`, with the commands that they hold. Only the one
# that runs is imported, so that a client does not wait for the server's libraries.
COMMANDS = {
    "Every day": {
        "publish": ["publish"],
        "serve": ["serve"],
        "sites": ["sites", "status", "delete"],
        "versions": ["versions", "rollback"],
        "operating": ["activity", "traffic", "console"],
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

_UNTRUSTED = "The certificate is not trusted: if a private authority signed it, set SSL_CERT_FILE"
_OVERRIDES = {  # By the code of the server's refusal.
    "OTHER_PROJECT": "Give --slug another name, or this one to replace that site",
    "NO_HOME_PAGE": "--allow-no-index replaces it all the same",
}


def command_line(only: str | None = None) -> Group:
    """Returns the `sitegate` command. If `only` names one of its commands, it has no other."""
    listed = {
        name: (module, heading)
        for heading, modules in COMMANDS.items()
        for module, names in modules.items()
        for name in names
    }
    for name in [only] if only in listed else listed:
        module, heading = listed[name]
        command = getattr(import_module(f"gateway.cli.commands.{module}"), name)
        command.heading = heading
        _sitegate.add_command(command, name)
    return _sitegate


def main() -> None:
    # httpx would import its own command, with rich and Pygments, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    # A large site's list of files is many small objects, which are not worth searching for cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        command_line(next(iter(sys.argv[1:]), None))(prog_name="sitegate")
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        sys.exit(f"sitegate: {message}")


class _Root(Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Root)
@click.version_option(
    None,
    package_name="sitegate",
    message="%(prog)s %(version)s",
    help="Print the version.",
    cls=Option,
)
def _sitegate() -> None:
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
    cause: BaseException | None = error
    while cause and not isinstance(cause, SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    advice = _UNTRUSTED if cause else _OVERRIDES.get(getattr(error, "code", ""))
    return printable_lines(f"{error}. {advice}" if advice else str(error))
