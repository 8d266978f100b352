"""`sitegate token`. These are the operator's, and reach storage with the signing secret."""

import os
import re
import sys

from gateway.cli.declare import argument, command, option
from gateway.cli.help import Group
from gateway.cli.options import CLIENT, JSON, STORAGE, YES, confirm
from gateway.client.output import moment, note, printable, report, table
from gateway.client.remote import Client, Json, checked_url
from gateway.errors import CommandError
from gateway.publishing.access.actor import ID_DIGITS
from gateway.publishing.access.tokens import MAX_LABEL, TokenInfo, Tokens, digest_of
from gateway.publishing.signed import SignedRecords
from gateway.site.contract import TOKEN_FORMAT
from gateway.site.records import cut_to_units
from signer import StorageClient

token = Group(help="Create, list and revoke publishers' tokens.")


@command(token)
async def create(
    label: str | None = option("--label TEXT", "What the token is for."),
    namespace: str | None = option("--namespace KEY8", "Use this one, as after a lost token."),
    as_json: bool = JSON,
    client: Client = CLIENT,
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
    async with client.storage() as storage:
        tokens = Tokens(SignedRecords(storage))
        if namespace is None:
            new = await tokens.mint(label, trusted=True)
        else:
            new = await tokens.replace(namespace, label)
    digest = digest_of(new)
    minted = Minted.of(new, namespace or digest[:8], origin)
    note(f"Token {digest[:ID_DIGITS]} publishes under {minted.url_base} and is shown only once.")
    report(minted.model_dump(), as_json, new)


@command(token, "list")
async def list_tokens(as_json: bool = JSON, storage: StorageClient = STORAGE) -> None:
    """List every token, by an id that is not secret."""
    rows: list[Json] = [
        {
            "id": each.id,
            "key8": each.key8,
            "publishes": _publishes(each),
            "role": each.role,
            "scopes": sorted(each.scopes),
            "site": each.site,
            "revoked": each.revoked,
            "createdAt": each.created_at,
            "label": each.label,
        }
        for each in await Tokens(SignedRecords(storage)).listing()
    ]
    lines = [["ID", "KEY8", "PUBLISHES", "ROLE", "CREATED", "LABEL"]]
    for row in rows:
        created = moment(row["createdAt"])
        lines.append([row["id"], row["key8"], row["publishes"], row["role"], created, row["label"]])
    report({"tokens": rows}, as_json, table(lines))


@command(token)
async def revoke(
    which: str = argument("ID", "An id from the list, or the token."),
    yes: bool = YES,
    as_json: bool = JSON,
    client: Client = CLIENT,
) -> None:
    """Refuse a token from now on.

    Its sites stay live. The members that it added end with it, so it names them, and asks.
    """
    prefix = digest_of(which) if TOKEN_FORMAT.fullmatch(which) else which
    if not re.fullmatch("[0-9a-f]{8,64}", prefix):
        raise CommandError("give a token, or its id from `sitegate token list`")
    async with client.storage() as storage:
        tokens = Tokens(SignedRecords(storage))
        if len(found := await tokens.listing(prefix)) != 1:
            raise CommandError(f"{len(found) or 'no'} tokens have the id {prefix[:ID_DIGITS]}")
        token_id, members = found[0].id, await tokens.added_by(found[0])
        for member in members:
            note(printable(f"Member {member.id} ends with it: {member.label}"))
        if members and not yes and sys.stdin.isatty():
            confirm(f"Revoke {token_id} and these members?")
        await tokens.revoke(found[0].digest)
    ended = [member.id for member in members]
    facts = {"revoked": token_id, "key8": found[0].key8, "members": ended}
    report(facts, as_json, f"Revoked {token_id}")


def _publishes(info: TokenInfo) -> str:
    if info.revoked:
        return "revoked"
    if "publish:write" not in info.scopes:
        return "previews" if "preview:write" in info.scopes else "nothing"
    return "anything" if info.trusted else "markdown"
