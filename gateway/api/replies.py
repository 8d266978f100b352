"""What replies hold. Each model knows its HTTP status."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field

from gateway.errors import Problem, PublishError
from gateway.publishing.build.builder import Blocked
from gateway.render.quality import QualityReport
from gateway.site.contract import CONTRACT, DETAIL_HEADER
from gateway.site.keys import Address
from gateway.site.records import (
    OMITTABLE,
    CommittedOperation,
    Digest,
    Head,
    Key8,
    Kind,
    Operation,
    OperationId,
    Record,
    SiteRecord,
    Slug,
)

_RETRYABLE = (
    Problem.RATE_LIMITED,
    Problem.TOKEN_STORE_FAILED,
    Problem.ARTIFACT_UPLOAD_FAILED,
    Problem.BUSY,
)


_Report = Annotated[QualityReport | None, *OMITTABLE]
_Contract = Literal["hraness.wordcell.hosted-operation.v1"]


class Reply(Record):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    status: ClassVar[int] = 200

    def headers(self) -> dict[str, str]:
        return {}


class Success(Reply):
    ok: Literal[True] = True


class UnderContract(Success):
    contract: _Contract = CONTRACT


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


class LiveSite(SiteRecord):
    v: int = Field(1, exclude=True)
    url: str

    @classmethod
    def of(cls, site: SiteRecord, origin: str) -> Self:
        return cls(**site.model_dump(), url=origin + Address(site.key8, site.slug).path)


class Live(UnderContract):
    """The site as visitors get it."""

    site: LiveSite


class Absent(Failure):
    """No site is live here. `revision` is the one that a publication must expect."""

    status = 404

    contract: _Contract = CONTRACT
    revision: int
    deleted: bool


class Committed(UnderContract):
    operation: CommittedOperation
    idempotent: bool = Field(description="The commit was an earlier request's")


class Published(Committed):
    """The receipt of a publication."""

    site: LiveSite


class Created(Published):
    """The receipt of a slug's first publication."""

    status = 201


class Deleted(Committed):
    """The receipt of a deletion."""

    deleted: Slug
    revision: int


def receipt_of(
    head: Head, origin: str, idempotent: bool, created: bool = False
) -> Published | Deleted:
    operation = head.operation
    if head.site is None:
        return Deleted(
            operation=operation, idempotent=idempotent, deleted=head.slug, revision=head.revision
        )
    model = Created if created else Published
    return model(operation=operation, idempotent=idempotent, site=LiveSite.of(head.site, origin))


class UncommittedOperation(Operation):
    kind: Kind
    request_digest: Digest
    status: Literal["pending", "conflict"]


class Uncommitted(UnderContract):
    """An operation that has not committed. While it is pending, the exact request resumes it."""

    operation: UncommittedOperation
    current_revision: int


class UnknownOperation(Record):
    id: OperationId
    status: Literal["unknown"]


class Unknown(UnderContract):
    """No request with this operation id has been seen."""

    operation: UnknownOperation


class SiteSummary(Record):
    slug: Slug
    url: str
    digest: Digest
    revision: int
    notes: int
    bytes: int
    updated_at: str


class Sites(UnderContract):
    """The live sites, by slug."""

    sites: list[SiteSummary]
    truncated: bool


class Minted(Success):
    """A new token."""

    token: str
    key8: Key8
    sites: str = "/api/v1/sites"
    url_base: str
    note: str = "Keep the token now: only its digest is stored."

    @classmethod
    def of(cls, token: str, key8: str, origin: str) -> Self:
        return cls(token=token, key8=key8, url_base=f"{origin}/p/{key8}/")


class UploadGranted(Success):
    """A URL that takes one PUT."""

    id: OperationId
    url: str
    method: Literal["PUT"] = "PUT"
    expires_in_seconds: int
    max_bytes: int
    note: str = 'PUT the file to the URL, then name it in `files` as {"upload": id} within a day.'


class ManifestStored(Success):
    """Ask for the grants of each page next."""

    digest: Digest
    pages: int


class FileGrant(Record):
    path: str
    href: str = Field(description="Where to PUT the file, relative to this API's origin")


class Granted(Success):
    """The files of one page that the server lacks."""

    grants: list[FileGrant]
    expires_in_seconds: int


class Stored(Success):
    """The file is durable."""


class Health(Success):
    """`storage` says whether the store answers."""

    service: Literal["sitegate"] = "sitegate"
    version: str
    storage: bool
    artifact: Literal["hraness.wordcell.site.v1"] = "hraness.wordcell.site.v1"
