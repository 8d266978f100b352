"""A copy request's body is a JSON array of copies."""

import json
from typing import NamedTuple

from signer.errors import Code, Refusal
from signer.grants import SHA256
from signer.keys import is_key

MAX_COPIES = 500
MAX_COPY_BODY_BYTES = 4 * 2**20


class Copy(NamedTuple):
    """Makes `target` hold the bytes with this digest, taking them from `source` if it is absent."""

    source: str
    target: str
    sha256: str


def decode_copies(body: bytes, prefix: str) -> list[Copy]:
    """Returns the copies in `body`, all of which must stay under `prefix`."""
    try:
        rows = json.loads(body)
    except (ValueError, RecursionError):
        rows = None
    if not isinstance(rows, list) or not 1 <= len(rows) <= MAX_COPIES:
        raise Refusal(Code.INVALID_COPY, f"the body is a JSON array of 1 to {MAX_COPIES} copies")
    return [_copy(row, prefix) for row in rows]


def _copy(row: object, prefix: str) -> Copy:
    match row:
        case [str(source), str(target), str(sha256)] if SHA256.fullmatch(sha256) and all(
            key.startswith(prefix) and is_key(key) for key in (source, target)
        ):
            return Copy(source, target, sha256)
    raise Refusal(Code.INVALID_COPY, "a copy is [source, target, sha256], within the prefix")
