"""`sitegate protect`."""

import sys
from typing import Annotated

import typer

from gateway.cli.options import AsJson, Slug, with_client
from gateway.client.output import note, printable, report
from gateway.client.remote import Client, settled_by_rerun
from gateway.errors import CommandError
from gateway.site.keys import check_slug


@with_client
def protect(
    client: Client,
    slug: Slug,
    from_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read it from standard input.")
    ] = False,
    off: Annotated[bool, typer.Option("--off", help="Make the site public again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask a site's visitors for a password.

    The password guards its previews too. Set it before the first publication, and the site is never
    public. A private site is served only at an origin of its own.

    sitegate protect docs --password-stdin < password.txt
    """
    check_slug(slug)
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
    return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


def _read_password() -> str:
    """An editor's byte order mark and final line break are not part of the password."""
    try:
        return sys.stdin.buffer.read(4096).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise CommandError("the password on standard input is not UTF-8") from None
