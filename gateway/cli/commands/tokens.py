"""`sitegate token`. These are the operator's, and reach storage with the signing secret."""

import os
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.cli.help import Group
from gateway.cli.options import argument, confirm, json_flag, option, with_client, yes_flag
from gateway.client.output import note, printable, report, table
from gateway.client.remote import Client, checked_url
from gateway.errors import CommandError
from gateway.publishing.access.actor import ID_DIGITS
from gateway.publishing.access.tokens import MAX_LABEL, TokenInfo, Tokens, digest_of
from gateway.publishing.signed import SignedRecords
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.records import cut_to_units

T = TypeVar("T")

token = Group(help="Create, list and revoke publishers' tokens.")


@token.command()
@option("--label TEXT", "What the token is for.")
@option("--namespace KEY8", "Use this namespace, as after a lost token.")
@json_flag
@with_client
def create(client: Client, label: str | None, namespace: str | None, as_json: bool) -> None:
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
@json_flag
@with_client
def list_tokens(client: Client, as_json: bool) -> None:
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
@argument("which", "An id from the list, or the token.", metavar="ID")
@yes_flag
@json_flag
@with_client
def revoke(client: Client, which: str, yes: bool, as_json: bool) -> None:
    """Refuse a token from now on.

    Its sites stay live. The members that it added end with it, so it names them, and asks.
    """
    prefix = digest_of(which) if TOKEN_FORMAT.fullmatch(which) else which
    if not re.fullmatch("[0-9a-f]{8,64}", prefix):
        raise CommandError("give a token, or its id from `sitegate token list`")
    found = _run(client, lambda tokens: tokens.listing(prefix))
    if len(found) != 1:
        raise CommandError(f"{len(found) or 'no'} tokens have the id {prefix[:ID_DIGITS]}")
    digest, key8 = found[0].digest, found[0].key8
    token_id, members = digest[:ID_DIGITS], _run(client, lambda tokens: tokens.added_by(found[0]))
    for member in members:
        note(printable(f"Member {member.digest[:ID_DIGITS]} ends with it: {member.label}"))
    if members and not yes:
        confirm(f"Revoke {token_id} and these members?")
    _run(client, lambda tokens: tokens.revoke(digest))
    ended = [member.digest[:ID_DIGITS] for member in members]
    report({"revoked": token_id, "key8": key8, "members": ended}, as_json, f"Revoked {token_id}")


def _publishes(info: TokenInfo) -> str:
    if info.revoked:
        return "revoked"
    if "publish:write" not in info.scopes:
        return "previews" if "preview:write" in info.scopes else "nothing"
    return "anything" if info.trusted else "markdown"


def _run(client: Client, work: Callable[[Tokens], Awaitable[T]]) -> T:
    return client.run_signed(lambda storage: work(Tokens(SignedRecords(storage))))
