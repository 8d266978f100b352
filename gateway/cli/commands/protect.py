"""`sitegate protect`."""

import sys

import click

from gateway.cli.help import command
from gateway.cli.options import flag, json_flag, site_argument, with_client
from gateway.client.output import note, printable, report
from gateway.client.remote import Client, settled_by_rerun
from gateway.errors import CommandError


@command()
@site_argument
@flag("--password-stdin", "Read it from standard input.", name="from_stdin")
@flag("--off", "Make the site public again.")
@json_flag
@with_client
def protect(client: Client, slug: str, from_stdin: bool, off: bool, as_json: bool) -> None:
    """Ask a site's visitors for a password.

    The password guards its previews too. Set it before the first publication, and the site is never
    public. A private site is served only at an origin of its own.

    sitegate protect docs --password-stdin < password.txt
    """
    if off and from_stdin:
        raise CommandError("--off cannot be combined with --password-stdin")
    body = None if off else {"password": _read_password() if from_stdin else _ask_for_password()}
    with settled_by_rerun("the change"):
        reply = client.call("DELETE" if off else "PUT", f"/sites/{slug}/password", json=body)
    if off:
        report(reply, as_json, f"{slug} needs no password")
        return
    if not reply["live"]:
        note(f"Nothing is live at {slug!r}. Whatever is published there will need the password.")
    if not (url := reply["ownUrl"]):
        note(
            "Nobody can visit it yet, because a private site is served only at an origin of its "
            "own. Start the server with --site-domain, or run `sitegate domain add`."
        )
    report(reply, as_json, printable(f"{url or slug} needs the password"))


def _ask_for_password() -> str:
    if not sys.stdin.isatty():
        raise CommandError("there is no terminal to ask for the password: add --password-stdin")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


def _read_password() -> str:
    """An editor's byte order mark and final line break are not part of the password."""
    try:
        return sys.stdin.buffer.read(4096).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise CommandError("the password on standard input is not UTF-8") from None
