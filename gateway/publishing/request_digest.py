"""What makes two requests the same request."""

import hashlib
from typing import Any

import rfc8785

from gateway.json_shape import Shape
from gateway.publishing.errors import Problem, PublishError
from gateway.site.records import Kind

REQUEST_SHAPE = Shape(depth=12, values=8192, members=512)


def request_digest(kind: Kind, body: Any) -> str:
    """The order of an object's members does not count. Everything else does."""
    request = {"kind": kind, "body": body}
    # The contract counts the outermost object among the values.
    if excess := REQUEST_SHAPE._replace(values=REQUEST_SHAPE.values - 1).excess(request):
        raise _bad(excess)
    try:
        return hashlib.sha256(rfc8785.dumps(request)).hexdigest()
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise _bad("holds an unsafe number or broken Unicode") from error


def _bad(reason: str) -> PublishError:
    return PublishError(Problem.BAD_REQUEST, f"The request {reason}")
