"""What can be wrong with content: errors that stop its rendering, and issues for its report."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.errors import SitegateError

_PLAINER = {
    "model_type": "Input should be an object",
    "extra_forbidden": "There is no such member at this level",
}
_MAX_DETAIL = 600


class RenderError(SitegateError):
    """A fault that the author must fix. The message names the file, if one is the cause."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)  # Pickling it out of a rendering process needs both.
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


def explain(fault: Mapping[str, Any], whole: str) -> str:
    """Words a pydantic error as `styleClasses[0].style: why`. `whole` names the top level."""
    steps = (
        f".{step[:80]}" if str(step).isidentifier() else f"[{step!r:.520}]"
        for step in fault["loc"]
        if step != "[key]"
    )
    reason = fault["msg"].removeprefix("Value error, ")
    reason = _PLAINER.get(fault["type"], reason)
    return f"{''.join(steps).removeprefix('.') or whole}: {reason}"


class Issue(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str = Field(description="Which check found it")
    severity: Literal["error", "warning"] = Field(description="An error blocks publication")
    title: str
    detail: str = Field(description="Where it is, and what to do about it")


class Finding(Enum):
    NO_HOME_PAGE = "error", "The site has no home page"
    UNKNOWN_BLOCK_KIND = "error", "A block is of an unknown kind"
    SNIPPET_NOT_PLACED = "error", "A snippet cannot be placed"
    BROKEN_LINK = "warning", "An internal link is broken"
    MISSING_TITLE = "warning", "A page has no title"
    EMPTY_BLOCK = "warning", "A block has nothing to show"
    PAGE_HAS_POLICY = "warning", "A page's own policy may block snippets and styles"
    PAGE_NOT_DECORATED = "warning", "A file gets no snippets or styles"
    IDLE_EXCLUSION = "warning", "An exclusion matches nothing"
    SHOWN_AS_SOURCE = "warning", "What a plugin would draw is shown as its source"
    BAD_FORMULA = "warning", "A formula is shown as its source"

    def issue(self, detail: str) -> Issue:
        name, (severity, title) = self.name.lower(), self.value
        return Issue(id=name, severity=severity, title=title, detail=detail[:_MAX_DETAIL])
