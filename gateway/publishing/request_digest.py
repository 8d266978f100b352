"""What makes two requests the same request."""

import hashlib
from typing import Any

import rfc8785

from gateway.publishing.errors import Problem, PublishError
from gateway.site.records import Kind

MAX_DEPTH = 12
MAX_VALUES = 8192
MAX_MEMBERS = 512


def request_digest(kind: Kind, body: Any) -> str:
    """The order of an object's members does not count. Everything else does."""
    request = {"kind": kind, "body": body}
    _check_size(request)
    try:
        return hashlib.sha256(rfc8785.dumps(request)).hexdigest()
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise _bad("holds an unsafe number or broken Unicode") from error


def _check_size(request: object) -> None:
    level, values = [request], 1
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict | list):
                values += len(value)
                if len(value) > MAX_MEMBERS:
                    raise _bad(f"has over {MAX_MEMBERS} members in one object or array")
                if values > MAX_VALUES:
                    raise _bad(f"has over {MAX_VALUES} values")
                below += value.values() if isinstance(value, dict) else value
        if not (level := below):
            return
    raise _bad(f"is nested over {MAX_DEPTH} levels deep")


def _bad(reason: str) -> PublishError:
    return PublishError(Problem.BAD_REQUEST, f"The request {reason}")
