"""`sitegate sign`."""

import hashlib
from pathlib import Path

from click import IntRange

from gateway.cli.declare import argument, command, option
from gateway.cli.options import CLIENT
from gateway.client.remote import Client
from gateway.errors import CommandError
from signer import Condition, Grant, Refusal, Signer

_ADVICE = {
    "invalid_key": "a key starts with a known prefix, such as q/, and has no empty, . or .. part",
    "invalid_list": "a prefix starts with a known one, such as q/",
    "invalid_max": "a PUT, and only a PUT, needs --file or --max, of up to 64 MiB",
    "invalid_condition": "a condition goes with a PUT, needs --file or --sha256 outside up/, "
    "and --if-match takes an x-object-etag with its quotes",
    "conditional_write_required": "this key is never deleted, and is written only with "
    "--if-absent, or --if-match if it is a record that changes, such as a head",
    "immutable_write_required": "this key is written once, with --if-absent",
    "shared_artifact_retained": "artifacts are never deleted",
    "prefix_delete_refused": "keys are deleted one at a time",
}


@command()
def sign(
    method: str = argument("METHOD", "GET, HEAD, PUT, DELETE or LIST."),
    key: str = argument("KEY", "The key, or for LIST the prefix."),
    file: Path | None = option("--file FILE", "A PUT's body, for --max and --sha256.", type=Path),
    max_bytes: int | None = option("--max BYTES", "The most to PUT.", type=int),
    sha256: str = option("--sha256 HEX", "A conditional PUT's digest.", default=""),
    if_absent: bool = option("--if-absent", "Only create the key."),
    if_match: str | None = option("--if-match ETAG", "Only replace what has this x-object-etag."),
    expires: int = option(
        "--expires SECONDS", "How long it works, up to 3600.", type=IntRange(1, 3600), default=300
    ),
    limit: int = option(
        "--limit N", "Keys in a LIST, up to 512.", type=IntRange(1, 512), default=100
    ),
    client: Client = CLIENT,
) -> None:
    """Print a signed URL for one storage request.

    sitegate sign GET dev/note
    sitegate sign PUT dev/note --file note.txt --if-absent
    """
    action = method.upper()
    if action not in ("GET", "HEAD", "PUT", "DELETE", "LIST"):
        raise CommandError(f"{method!r} is not GET, HEAD, PUT, DELETE or LIST")
    if if_absent and if_match is not None:
        raise CommandError("give --if-absent or --if-match, not both")
    condition = Condition(if_match) if if_absent or if_match is not None else None
    if sha256 and not condition:
        raise CommandError("only a conditional PUT binds a digest: add --if-absent or --if-match")
    if file:
        with file.open("rb") as body:
            digest = hashlib.file_digest(body, "sha256").hexdigest()
            max_bytes = body.tell() if max_bytes is None else max_bytes
        sha256 = (sha256 or digest) if condition else ""

    signer = Signer(client.secret())
    try:
        grant = Grant(action, key, signer.expiry(expires), max_bytes, condition, sha256)
        grant.check_policy()
    except Refusal as refusal:
        raise CommandError(f"{refusal.code.text}: {_ADVICE[refusal.code.text]}") from None
    unsigned = {"limit": limit} if action == "LIST" else {}
    print(client.url + signer.sign(grant, **unsigned))
