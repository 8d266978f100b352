"""What the checks of a site can find."""

from enum import Enum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Severity = Literal["error", "warning"]

_MAX_DETAIL = 600


class Issue(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str = Field(description="Which check found it")
    severity: Severity = Field(description="An error blocks publication")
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

    def issue(self, detail: str) -> Issue:
        severity, title = self.value
        return Issue(
            id=self.name.lower(), severity=severity, title=title, detail=detail[:_MAX_DETAIL]
        )
