"""Request bodies, which are held until their request is answered.

A body is bounded in bytes as it arrives, and in values before it is decoded. One that is large in
either needs a token, and counts against that token's share.
"""

import json
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError
from starlette.requests import Request

from gateway.api.call import Caller
from gateway.api.models import RequestModel
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.operations import REQUEST_SHAPE
from gateway.render.content import MAX_VALUES
from gateway.render.errors import explain
from gateway.site.artifact import PACK_BYTES
from gateway.site.contract import MAX_SITE_BYTES, MAX_SITE_FILES
from gateway.site.json_shape import Shape, count_values, unique_members
from gateway.site.records import parse_number
from gateway.web import SMALL_BODY_BYTES, declared_length

M = TypeVar("M", bound=RequestModel)


class NotJson(PublishError):
    """A body cannot be decoded. MCP has an error of its own for that."""


class BodyLimits(NamedTuple):
    size: int
    shape: Shape


def _manifest_of(files: int) -> Shape:
    parts = 3 * MAX_SITE_BYTES // PACK_BYTES  # This covers the files' lists of parts as well.
    return Shape(depth=5, values=1000 + 4 * files + parts, members=files)


SMALL = BodyLimits(16 * 1024, REQUEST_SHAPE._replace(values=512))
PUBLICATION = BodyLimits(4608 * 1024, REQUEST_SHAPE)
# A little over the limits of content, whose own check gives a better message.
DRAFT = BodyLimits(PUBLICATION.size, Shape(64, MAX_VALUES + 10_000, MAX_VALUES + 10_000))
ARTIFACT = BodyLimits(32 * 2**20, _manifest_of(MAX_SITE_FILES))
VAULT = BodyLimits(PUBLICATION.size, _manifest_of(50_000))  # no more entries fit in that size


async def read_body(
    request: Request, caller: Caller, limits: BodyLimits, model: type[RequestModel] = RequestModel
) -> Any:
    """Returns the decoded body. `model` has the route's names for what may be wrong with it."""
    body = await _receive(request, caller, limits.size)
    values = await in_thread(count_values, body, limits.shape.values + 1)
    if values > limits.shape.values:
        message = f"The request has over {limits.shape.values:,} values"
        raise PublishError(_problem(model), message)
    if values > SMALL.shape.values:
        await caller.hold(caller.service.body_values, values)
    return await in_thread(_parse, body, model)


async def _receive(request: Request, caller: Caller, max_bytes: int) -> bytearray:
    declared, allowed, body = declared_length(request.scope), SMALL_BODY_BYTES, bytearray()

    async def make_room(size: int) -> None:
        nonlocal allowed
        if size > max_bytes:
            raise PublishError(Problem.TOO_LARGE, f"The body is over {max_bytes:,} bytes")
        if size > allowed:
            allowed = declared or max_bytes
            await caller.hold(caller.service.body_bytes, allowed)

    await make_room(declared or 0)
    async for chunk in request.stream():
        await make_room(len(body) + len(chunk))
        body += chunk
    return body


def _parse(body: bytearray, model: type[RequestModel]) -> Any:
    """Empties `body`, so that its bytes, its text and its values are never all held at once."""
    try:
        text = body.decode("utf-8-sig") or "{}"
        body.clear()
        # The hooks are Python, so a thread that parses much gives way to the event loop.
        return json.loads(
            text,
            object_pairs_hook=unique_members,
            parse_int=lambda digits: int(digits),
            parse_float=parse_number,
        )
    except (ValueError, RecursionError) as error:
        reason = "is nested too deeply" if isinstance(error, RecursionError) else str(error)
    raise NotJson(_problem(model), f"The body is not usable JSON: {reason}")


def validate(value: object, model: type[M], shape: Shape) -> M:
    """Returns the model. The shape is checked first, since pydantic collects every error."""
    if excess := shape.excess(value):
        members = value.items() if isinstance(value, dict) else ()
        member = next((name for name, held in members if shape.excess({name: held})), "")
        message = f"The request {excess}{member and f', in {member!r:.80}'}"
        raise PublishError(_problem(model, member), message)
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as invalid:
        faults = invalid.errors(include_url=False, include_context=False, include_input=False)
    fault = min(faults, key=lambda each: _problem(model, *each["loc"][:1]).status)
    raise PublishError(_problem(model, *fault["loc"][:1]), explain(fault, "The request"))


def _problem(model: type[RequestModel], member: int | str = "") -> Problem:
    return model.problems.get(str(member)) or model.problems.get("", Problem.BAD_REQUEST)
