"""Reading, publishing and deleting sites."""

from collections.abc import Awaitable
from contextlib import nullcontext, suppress
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ValidationError

from gateway.api.bodies import ARTIFACT, PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import (
    AllowNoIndex,
    Error,
    Failure,
    InSite,
    RequestModel,
    Success,
)
from gateway.api.submissions import NewFiles, submission_in
from gateway.concurrency import for_each, together
from gateway.errors import DamagedObject, Problem, PublishError
from gateway.publishing import operations
from gateway.publishing.actions.domains import read_domains
from gateway.publishing.actions.publish import dry_run, publish
from gateway.publishing.commit import Guards
from gateway.publishing.namespace import MAX_SLUGS
from gateway.publishing.operations import Receipt, Request
from gateway.render.quality import QualityReport
from gateway.site.addresses import AddressBook, Addresses
from gateway.site.contract import CONTRACT
from gateway.site.keys import Address
from gateway.site.ledger import PreviewName
from gateway.site.records import (
    MAX_SAFE_INTEGER,
    OMITTABLE,
    CommittedOperation,
    Digest,
    Head,
    Kind,
    Operation,
    OperationId,
    Record,
    SiteRecord,
    Slug,
)
from gateway.site.version import Json, Provenance
from gateway.versions.site import SiteReader
from gateway.versions.version import GoneVersion, Version

_Contract = Literal["hraness.wordcell.hosted-operation.v1"]

routes = Routes()


class Lookup(InSite):
    operation: OperationId | None = Field(None, description="An operation's id, to learn its fate")


class WithDetails(InSite):
    details: bool = Field(False, strict=False, description="Add `details` to the receipt")


class Guarded(NewFiles):
    same_project: bool = Field(
        False, description="Refuse to replace a live site that came from another `project`"
    )
    allow_no_index: AllowNoIndex = False

    def guards(self) -> Guards:
        provenance = Provenance(sequence=self.sequence, project=self.project)
        return Guards(provenance, self.same_project, keep_home_page=not self.allow_no_index)


class Publish(Guarded):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems: ClassVar = {**NewFiles.problems, "operation": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision or 0")


class Rehearse(Guarded):
    """A publication or a preview. Of an `artifact`, `changes` must have the bytes of any changed
    rule file. A `vault` is not read, so it need not have been uploaded.
    """

    expected_revision: Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)] | None = None
    preview: PreviewName | None = Field(None, description="Its name, if it would be a preview")


class Delete(RequestModel):
    problems: ClassVar = {"": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision")


class UnderContract(Success):
    contract: _Contract = CONTRACT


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


class Details(Addresses):
    """What a publisher would otherwise have to ask for next."""

    quality_report: QualityReport | None


class Published(Committed):
    """The receipt of a publication."""

    site: LiveSite
    details: Annotated[Details | None, *OMITTABLE] = None


class Created(Published):
    """The receipt of a slug's first publication."""

    status = 201


class Deleted(Committed):
    """The receipt of a deletion."""

    deleted: Slug
    revision: int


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


_Fate = Published | Deleted | Uncommitted | Unknown  # of an operation


class SiteSummary(Addresses):
    slug: Slug
    digest: Digest
    revision: int
    notes: int
    bytes: int
    updated_at: str


class DamagedSite(Record):
    slug: Slug
    url: str
    damaged: str = Field(description="Why its head is invalid")


class Sites(UnderContract):
    """The live sites and the damaged ones, by slug."""

    sites: list[SiteSummary | DamagedSite]
    truncated: bool


class SiteAddresses(Addresses, Success):
    """A site's addresses, whether or not it is live."""


class Rehearsed(SiteAddresses):
    """What would change. The lists compare the files without their snippets and styles."""

    refusal: Error | None = Field(description="Why the request would be refused, if it would")
    added: list[str]
    changed: list[str]
    removed: list[str]


@routes.add("GET", "/sites", scope="sites:read", is_safe_without_slug=True)
async def list_sites(call: Call[RequestModel, None]) -> Sites:
    """List the token's live sites."""
    namespace, book = call.actor.namespace, await address_book(call)

    async def row_of(slug: str) -> SiteSummary | DamagedSite | None:
        site = SiteReader(namespace.records, namespace.address(slug))
        try:
            head, _ = await site.head()
        except DamagedObject as error:
            return DamagedSite(slug=slug, url=book.origin + site.address.path, damaged=str(error))
        if not (head and head.site):
            return None
        facts = head.site.model_dump(include={*SiteSummary.model_fields})
        addresses = book.of_site(site.address, (await site.unopened(head)).record)
        return SiteSummary(**facts, **dict(addresses))

    rows = await for_each([call.actor.site] if call.actor.site else await namespace.slugs(), row_of)
    found = [row for row in rows if row]
    return Sites(sites=found[:MAX_SLUGS], truncated=len(found) > MAX_SLUGS)


@routes.add("GET", "/sites/{slug}", scope="sites:read")
async def get_site(call: Call[Lookup, None]) -> Live | Absent | _Fate:
    """Read a site's revision, which a publication or deletion must name. A 404 has one too.

    With `operation`, learn whether that operation committed. Nothing is changed.
    """
    if call.params.operation:
        return await _fate_of(call, call.params.operation)
    if (state := call.site.seen).live:
        return Live(site=LiveSite.of(state.live, call.caller.origin))
    error = Error(code="NOT_FOUND", message="No site is live at this slug", retryable=False)
    return Absent(error=error, revision=state.revision, deleted=state.head is not None)


async def _finish_earlier(invalid: PublishError, call: Call[WithDetails, None]) -> Published:
    """Finishes a request that another release or server took, and that this one would refuse."""

    async def refuse(_: object) -> Head:
        raise invalid

    try:
        request = _request(Operation.from_wire(call.raw["operation"]), call.raw)
        intent = await operations.intent_of(call.site, request)
    except (KeyError, TypeError, ValidationError, PublishError):
        raise invalid from None
    if await operations.find_intent(call.site, intent.operation.id) != intent:
        raise invalid
    return await _receipt_of(call, operations.run_operation(call.site, request, refuse))


@routes.add(
    "PUT", "/sites/{slug}", scope="publish:write", limits=PUBLICATION, if_invalid=_finish_earlier
)
async def publish_site(call: Call[WithDetails, Publish]) -> Published | Created:
    """Publish Markdown `files`, or an uploaded `vault` or `artifact`, in place of the whole site.

    `operation` has a new lowercase UUID, and the revision that was read first. If the outcome is
    unclear, repeat the exact request: it commits at most once.
    """
    request, guards = _request(call.body.operation, call.raw), call.body.guards()
    return await _receipt_of(call, publish(call.site, request, await submission_in(call), guards))


async def _receipt_of(call: Call[WithDetails, object], publishing: Awaitable[Receipt]) -> Published:
    if not call.params.details:
        return published(call, await publishing)
    receipt, book = await together(publishing, address_book(call))
    version = await call.site.open(receipt.head, call.site.seen)
    addresses = book.of_site(call.site.address, version.record)
    details = Details(**dict(addresses), quality_report=await report_of(version))
    return published(call, receipt).model_copy(update={"details": details})


@routes.add("POST", "/sites/{slug}/dry-run", scope="sites:read", limits=ARTIFACT, is_tool=False)
async def rehearse(call: Call[InSite, Rehearse]) -> Rehearsed:
    """Learn what a publication or a preview would change, and whether it would be refused."""
    body, site = call.body, call.site
    call.actor.require("preview:write" if body.preview else "publish:write")
    await call.caller.hold(call.service.downloads)
    submission = await submission_in(call) if body.artifact else None
    changes, record, refusal = await dry_run(
        site, submission, body.guards(), body.expected_revision, body.preview
    )
    error = Error(code=refusal.code, message=str(refusal), retryable=False) if refusal else None
    addresses = (await address_book(call)).of_site(site.address, record)
    return Rehearsed.model_validate(dict(addresses, **changes, refusal=error))


@routes.add("DELETE", "/sites/{slug}", scope="publish:write")
async def delete_site(call: Call[InSite, Delete]) -> Deleted:
    """Take a site down. Its slug stays reserved, and its revision goes on counting."""
    return _deleted(await operations.delete(call.site, call.body.operation, call.raw))


@routes.add("GET", "/sites/{slug}/addresses", scope="sites:read")
async def get_addresses(call: Call[InSite, None]) -> SiteAddresses:
    """Learn a site's addresses, and the one at which the links of its live version work."""
    site, head = call.site, call.site.seen.head
    record = (await site.unopened(head)).record if head and head.site else None
    return SiteAddresses(**dict((await address_book(call)).of_site(site.address, record)))


async def address_book(call: Call[object, object], *, may_be_partial: bool = True) -> AddressBook:
    """Leaves damaged domains out, so that a reply which only mentions an address does not fail."""
    domains = {}
    with suppress(DamagedObject) if may_be_partial else nullcontext():
        domains = await read_domains(call.service.records)
    return AddressBook(call.caller.origin, call.service.hosts, domains)


async def own_url_of(call: Call[InSite, object]) -> str | None:
    return (await address_book(call)).of_site(call.site.address, None).own_url


def published(call: Call[InSite, object], receipt: Receipt) -> Published:
    assert receipt.head.site
    model, site = Created if receipt.created else Published, receipt.head.site
    live = LiveSite.of(site, call.caller.origin)
    return model(operation=receipt.head.operation, idempotent=receipt.idempotent, site=live)


async def report_of(version: Version) -> QualityReport | None:
    report = {} if isinstance(version, GoneVersion) else await version.content("report")
    return QualityReport.model_validate(report) if report else None


def _deleted(receipt: Receipt) -> Deleted:
    head, idempotent, _ = receipt
    return Deleted(
        operation=head.operation, idempotent=idempotent, deleted=head.slug, revision=head.revision
    )


def _request(operation: Operation, body: Json) -> Request:
    """Leaves out `changes`, which only carries the files that `artifact` names."""
    return Request(operation, {name: value for name, value in body.items() if name != "changes"})


async def _fate_of(call: Call[InSite, object], operation_id: str) -> _Fate:
    seen = call.site.seen
    if (intent := await operations.find_intent(call.site, operation_id)) is None:
        return Unknown(operation=UnknownOperation(id=operation_id, status="unknown"))
    if head := await operations.result_of(call.site, intent, seen.head):
        receipt = Receipt(head, idempotent=True)
        return published(call, receipt) if head.site else _deleted(receipt)
    operation = UncommittedOperation(
        **dict(intent.operation),
        kind=intent.kind,
        request_digest=intent.request_digest,
        status="pending" if intent.operation.expected_revision == seen.revision else "conflict",
    )
    return Uncommitted(operation=operation, current_revision=seen.revision)
