"""`sitegate token`. These are the operator's, and reach storage with the signing secret."""

import os
import re
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer

from gateway.cli.options import AsJson, with_client
from gateway.client.output import note, report, table
from gateway.client.remote import Client, checked_url
from gateway.errors import CommandError
from gateway.publishing.access.actor import ID_DIGITS
from gateway.publishing.access.tokens import MAX_LABEL, TokenInfo, Tokens, digest_of
from gateway.publishing.signed import SignedRecords
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.records import cut_to_units

T = TypeVar("T")

token = typer.Typer(help="Create, list and revoke publishers' tokens.")


@token.command()
@with_client
def create(
    client: Client,
    label: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the token is for.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="KEY8", help="Use this namespace, as after a lost token.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token, which may publish any files.

    It gets a namespace of its own, with room for 50 sites. Its eight digits, the KEY8, are part of
    their addresses.

    sitegate token create --label "Docs team"
    """
    from gateway.api.routes.tokens import Minted

    if label is not None and not (
        label.isprintable() and label == cut_to_units(label, MAX_LABEL) != ""
    ):
        raise CommandError(f"--label takes 1 to {MAX_LABEL} printable characters (UTF-16 units)")
    origin = checked_url(os.environ.get("SITEGATE_PUBLIC_URL") or client.url, "SITEGATE_PUBLIC_URL")
    if namespace is None:
        new = _run(client, lambda tokens: tokens.mint(label, trusted=True))
    else:
        new = _run(client, lambda tokens: tokens.replace(namespace, label))
    digest = digest_of(new)
    minted = Minted.of(new, namespace or digest[:8], origin)
    note(f"Token {digest[:ID_DIGITS]} publishes under {minted.url_base} and is shown only once.")
    report(minted.model_dump(), as_json, new)


@token.command("list")
@with_client
def list_tokens(client: Client, as_json: AsJson = False) -> None:
    """List every token, by an id that is not secret."""
    found = _run(client, lambda tokens: tokens.listing())
    rows = [
        {
            "id": each.digest[:ID_DIGITS],
            "key8": each.key8,
            "publishes": _publishes(each),
            "role": each.role,
            "scopes": sorted(each.scopes),
            "site": each.site,
            "revoked": each.revoked,
            "createdAt": each.created_at,
            "label": each.label,
        }
        for each in found
    ]
    members = ("id", "key8", "publishes", "role", "createdAt", "label")
    lines = [[row[name] or "" for name in members] for row in rows]
    heading = ["ID", "KEY8", "PUBLISHES", "ROLE", "CREATED", "LABEL"]
    report({"tokens": rows}, as_json, table([heading, *lines]))


@token.command()
@with_client
def revoke(
    client: Client,
    which: Annotated[str, typer.Argument(metavar="ID", help="An id from the list, or the token.")],
    as_json: AsJson = False,
) -> None:
    """Refuse a token from now on. Its sites stay live."""
    prefix = digest_of(which) if TOKEN_FORMAT.fullmatch(which) else which
    if not re.fullmatch("[0-9a-f]{8,64}", prefix):
        raise CommandError("give a token, or its id from `sitegate token list`")
    found = _run(client, lambda tokens: tokens.listing(prefix))
    if len(found) != 1:
        raise CommandError(f"{len(found) or 'no'} tokens have the id {prefix[:ID_DIGITS]}")
    _run(client, lambda tokens: tokens.revoke(found[0].digest))
    token_id = found[0].digest[:ID_DIGITS]
    report({"revoked": token_id, "key8": found[0].key8}, as_json, f"Revoked {token_id}")


def _publishes(info: TokenInfo) -> str:
    if info.revoked:
        return "revoked"
    if "publish:write" not in info.scopes:
        return "previews" if "preview:write" in info.scopes else "nothing"
    return "anything" if info.trusted else "markdown"


def _run(client: Client, work: Callable[[Tokens], Awaitable[T]]) -> T:
    return client.run_signed(lambda storage: work(Tokens(SignedRecords(storage))))
