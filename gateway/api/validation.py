"""From bytes to a request model, or to an error that names the member at fault."""

import json
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.api.requests import Closed
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.request_digest import MAX_VALUES
from gateway.render.errors import explain

M = TypeVar("M", bound=Closed)


def parse(body: bytes, model: type[Closed]) -> Any:
    try:
        # The hook is Python, so a thread that parses much gives way to the event loop.
        return json.loads(body.decode("utf-8-sig") or "{}", object_pairs_hook=unique_members)
    except (ValueError, RecursionError) as error:
        reason = "is nested too deeply" if isinstance(error, RecursionError) else error
        raise PublishError(_problem(model, ""), f"The body is not usable JSON: {reason}") from None


def validate(value: object, model: type[M]) -> M:
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as invalid:
        errors = [_explain(model, fault) for fault in invalid.errors(include_input=False)]
        raise min(errors, key=lambda error: error.problem.status) from None


def unique_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members) > MAX_VALUES:
        raise ValueError(f"an object has over {MAX_VALUES} members")
    unique: dict[str, Any] = {}
    for name, value in members:
        if name in unique:  # a second `selection` would silently undo the first
            raise ValueError(f"{name[:80]!r} is given twice")
        unique[name] = value
    return unique


def _explain(model: type[Closed], fault: ErrorDetails) -> PublishError:
    member = str(fault["loc"][0]) if fault["loc"] else ""
    return PublishError(_problem(model, member), explain(fault, "The request"))


def _problem(model: type[Closed], member: str) -> Problem:
    return model.problems.get(member) or model.problems.get("", Problem.BAD_REQUEST)
