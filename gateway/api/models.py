"""The bases of all requests and replies, and the models that several routes share.

The same models validate requests and describe them. Each reply knows its HTTP status.
"""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gateway.errors import Problem, PublishError
from gateway.publishing.commit import Blocked
from gateway.render.content import MAX_SNIPPETS, MAX_STYLE_CLASSES, Snippet, StyleClass
from gateway.render.quality import QualityReport
from gateway.site.contract import DETAIL_HEADER
from gateway.site.records import OMITTABLE, Operation, Record, Slug
from gateway.site.version import Label

VERSION = version("sitegate")

_RETRYABLE = (
    Problem.RATE_LIMITED,
    Problem.TOKEN_STORE_FAILED,
    Problem.ARTIFACT_UPLOAD_FAILED,
    Problem.BUSY,
)

_Report = Annotated[QualityReport | None, *OMITTABLE]

AllowNoIndex = Annotated[
    bool, Field(description="Let a build with no home page replace a site that has one")
]


class RequestModel(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", alias_generator=to_camel)

    # The error code for a fault in each member. The entry for "" covers the other members.
    problems: ClassVar[Mapping[str, Problem]] = {}
    in_headers: ClassVar[Mapping[str, str]] = {}  # parameters that REST takes from a header


class InSite(RequestModel):
    problems = {"slug": Problem.BAD_SLUG, "operation": Problem.BAD_OPERATION}

    slug: Slug = Field(description="The site's name in its address")


class Decorations(RequestModel):
    problems = {"codeSnippets": Problem.BAD_CONTENT, "styleClasses": Problem.BAD_CONTENT}

    code_snippets: (
        Annotated[list[Snippet], Field(max_length=MAX_SNIPPETS, fail_fast=True)] | None
    ) = Field(None, description="In place of the live ones, which otherwise stay")
    style_classes: (
        Annotated[list[StyleClass], Field(max_length=MAX_STYLE_CLASSES, fail_fast=True)] | None
    ) = Field(None, description="In place of the live ones, which otherwise stay")


class Release(RequestModel):
    problems = {"operation": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision or 0")
    label: Label | None = Field(None, description="For the list of versions")


class Reply(Record):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    status: ClassVar[int] = 200

    def headers(self) -> dict[str, str]:
        return {}


class Success(Reply):
    ok: Literal[True] = True


class Error(Record):
    code: str
    message: str
    retryable: bool


class Failure(Reply):
    """The request was refused, or storage failed."""

    ok: Literal[False] = False
    error: Error
    quality_report: _Report = None


class BareFailure(Reply):
    """A refusal in the baseline patch's terms. The header `x-error-detail` names its cause."""

    error: str
    quality_report: _Report = None
    detail: str = Field(exclude=True)

    def headers(self) -> dict[str, str]:
        return {DETAIL_HEADER: self.detail[:500].encode("unicode_escape").decode().strip()}


def failure_of(error: PublishError) -> Failure | BareFailure:
    report: dict[str, Any] = {"quality_report": error.report} if isinstance(error, Blocked) else {}
    if error.code.islower():
        return BareFailure(error=error.code, detail=str(error), **report)
    retryable = error.problem in _RETRYABLE
    return Failure(error=Error(code=error.code, message=str(error), retryable=retryable), **report)
