"""`sitegate protect`."""

import sys

import click

from gateway.cli.declare import built_by, command, option
from gateway.cli.options import JSON, REMOTE, SITE
from gateway.client.output import note, printable, report
from gateway.client.remote import Remote, settled_by_rerun
from gateway.errors import CommandError


def _password(from_stdin: bool, off: bool) -> str | None:
    """Asks for it, or reads it without an editor's byte order mark and final line break."""
    if off and from_stdin:
        raise CommandError("--off cannot be combined with --password-stdin")
    if off:
        return None
    if from_stdin:
        try:
            return sys.stdin.buffer.read(4096).decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise CommandError("the password on standard input is not UTF-8") from None
    if not sys.stdin.isatty():
        raise CommandError("there is no terminal to ask for the password: add --password-stdin")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


@command()
async def protect(
    slug: str = SITE,
    password: str | None = built_by(
        _password,
        from_stdin=option("--password-stdin", "Read it from standard input."),
        off=option("--off", "Make the site public again."),
    ),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """Ask a site's visitors for a password.

    The password guards its previews too. Set it before the first publication, and the site is never
    public. A private site is served only at an origin of its own.

    sitegate protect docs --password-stdin < password.txt
    """
    method, body = ("DELETE", None) if password is None else ("PUT", {"password": password})
    with settled_by_rerun("the change"):
        reply = await remote.call(method, f"/sites/{slug}/password", json=body)
    if password is None:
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
