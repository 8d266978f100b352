"""`sitegate token`. These are the operator's, and reach storage with the signing secret."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gateway.cli.options import AsJson, Data, Url, given
from gateway.publishing.access.tokens import TokenInfo

if TYPE_CHECKING:
    from gateway.cli.credentials import ClientSettings
    from gateway.publishing.access.tokens import Tokens

T = TypeVar("T")

commands = typer.Typer(help="Create, list and revoke publishing tokens.", no_args_is_help=True)


@commands.command()
def create(
    label: Annotated[str | None, typer.Option(help="What the token is for.")] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="KEY8", help="Make a replacement token for these sites.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Print a new token, which may publish any files."""
    from gateway.api.routes.tokens import Minted
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.mistakes import CommandError
    from gateway.cli.output import note, report
    from gateway.publishing.access.tokens import ID_DIGITS, MAX_LABEL, digest_of

    if label is not None and not (1 <= len(label) <= MAX_LABEL and label.isprintable()):
        raise CommandError(f"--label takes 1 to {MAX_LABEL} printable characters")
    settings = ClientSettings(**given(url=url, data=data))
    if namespace is None:
        token = _run(settings, lambda tokens: tokens.mint(label, trusted=True))
    else:
        token = _run(settings, lambda tokens: tokens.replace(namespace, label))
    digest = digest_of(token)
    minted = Minted.of(
        token, namespace or digest[:8], settings.public_url or settings.gateway_url()
    )
    note(f"Token {digest[:ID_DIGITS]} publishes under {minted.url_base} and is shown only once.")
    report(minted.model_dump(), as_json, token)


@commands.command("list")
def list_tokens(as_json: AsJson = False, url: Url = None, data: Data = None) -> None:
    """List every token, by an id that is not secret."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.output import report, table
    from gateway.publishing.access.tokens import ID_DIGITS

    found = _run(ClientSettings(**given(url=url, data=data)), lambda tokens: tokens.listing())
    rows = [
        {
            "id": each.digest[:ID_DIGITS],
            "key8": each.key8,
            "publishes": _publishes(each),
            "role": each.role,
            "scopes": sorted(each.scopes),
            "revoked": each.revoked,
            "createdAt": each.created_at,
            "label": each.label,
        }
        for each in found
    ]
    members = ("id", "key8", "publishes", "role", "createdAt", "label")
    lines = [[row[name] or "" for name in members] for row in rows]
    report(
        {"tokens": rows},
        as_json,
        table([["ID", "KEY8", "PUBLISHES", "ROLE", "CREATED", "LABEL"], *lines]),
    )


@commands.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="ID", help="An id from the list, or the token.")],
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Refuse a token from now on. Its sites stay live."""
    import re

    from gateway.cli.credentials import ClientSettings
    from gateway.cli.mistakes import CommandError
    from gateway.cli.output import report
    from gateway.publishing.access.tokens import ID_DIGITS, digest_of
    from gateway.site.contract import TOKEN_FORMAT

    prefix = digest_of(which) if TOKEN_FORMAT.fullmatch(which) else which
    if not re.fullmatch("[0-9a-f]{8,64}", prefix):
        raise CommandError("give a token, or its id from `sitegate token list`")
    settings = ClientSettings(**given(url=url, data=data))
    found = _run(settings, lambda tokens: tokens.listing(prefix))
    if len(found) != 1:
        raise CommandError(f"{len(found) or 'no'} tokens have the id {prefix[:ID_DIGITS]}")
    _run(settings, lambda tokens: tokens.revoke(found[0].digest))
    token_id = found[0].digest[:ID_DIGITS]
    report({"revoked": token_id, "key8": found[0].key8}, as_json, f"Revoked {token_id}")


def _publishes(token: "TokenInfo") -> str:
    if token.revoked:
        return "revoked"
    if "publish:write" not in token.scopes:
        return "nothing"
    return "anything" if token.trusted else "markdown"


def _run(settings: "ClientSettings", work: Callable[["Tokens"], Awaitable[T]]) -> T:
    import asyncio

    from gateway.publishing.access.tokens import Tokens
    from signer import StorageClient

    async def run() -> T:
        async with StorageClient(settings.gateway_url(), settings.signer()) as storage:
            return await work(Tokens(storage))

    return asyncio.run(run())
