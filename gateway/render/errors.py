"""Why content cannot be rendered."""

from collections.abc import Mapping
from typing import Any

_PLAINER = {
    "model_type": "Input should be an object",
    "extra_forbidden": "There is no such member at this level",
}


class RenderError(Exception):
    """The author's to fix. The message names the file, if one is to blame."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)  # both, so that it pickles out of a rendering process
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def explain(fault: Mapping[str, Any], whole: str) -> str:
    """One of pydantic's errors, as `styleClasses[0].style: why`. `whole` names the top level."""
    steps = (
        f".{step[:80]}" if str(step).isidentifier() else f"[{step!r:.520}]"
        for step in fault["loc"]
        if step != "[key]"
    )
    reason = fault["msg"].removeprefix("Value error, ")
    reason = _PLAINER.get(fault["type"], reason)
    return f"{''.join(steps).removeprefix('.') or whole}: {reason}"
