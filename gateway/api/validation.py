"""From bytes to a request model, or to an error that names the member at fault."""

import json
from typing import Any, TypeVar

from pydantic import ValidationError

from gateway.api.requests import RequestModel
from gateway.errors import Problem, PublishError
from gateway.json_shape import Shape, unique_members
from gateway.render.errors import explain

M = TypeVar("M", bound=RequestModel)


def parse(body: bytearray, model: type[RequestModel]) -> Any:
    """Empties `body`, so that its bytes, its text and its values are never all held at once."""
    try:
        text = body.decode("utf-8-sig") or "{}"
        body.clear()
        # The hooks are Python, so a thread that parses much gives way to the event loop.
        return json.loads(
            text, object_pairs_hook=unique_members, parse_int=lambda digits: int(digits)
        )
    except (ValueError, RecursionError) as error:
        reason = "is nested too deeply" if isinstance(error, RecursionError) else str(error)
    raise refusal_of(model, "", f"The body is not usable JSON: {reason}")


def validate(value: object, model: type[M], shape: Shape) -> M:
    """The shape comes first, because pydantic collects every error before it reports one."""
    if excess := shape.excess(value):
        members = value.items() if isinstance(value, dict) else ()
        member = next((name for name, held in members if shape.excess({name: held})), "")
        raise refusal_of(model, member, f"The request {excess}{member and f', in {member!r:.80}'}")
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as invalid:
        faults = invalid.errors(include_url=False, include_context=False, include_input=False)
    fault = min(faults, key=lambda each: _problem(model, _member_at(each["loc"])).status)
    raise refusal_of(model, _member_at(fault["loc"]), explain(fault, "The request"))


def refusal_of(model: type[RequestModel], member: str, message: str) -> PublishError:
    return PublishError(_problem(model, member), message)


def _member_at(location: tuple[int | str, ...]) -> str:
    return str(location[0]) if location else ""


def _problem(model: type[RequestModel], member: str) -> Problem:
    return model.problems.get(member) or model.problems.get("", Problem.BAD_REQUEST)
