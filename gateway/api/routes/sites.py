"""Reading, publishing and deleting sites."""

from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationError

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call, builder_of, site_of
from gateway.api.endpoint import Routes
from gateway.api.models import AllowNoIndex, Error, Failure, InSite, RequestModel, Success
from gateway.api.submissions import NewFiles, submission_in
from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.domains import Domains
from gateway.publishing.actions.publish import publish
from gateway.publishing.commit.operations import Site, request_digest
from gateway.publishing.namespace import MAX_SLUGS
from gateway.site.contract import CONTRACT
from gateway.site.keys import Address
from gateway.site.records import (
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

_Contract = Literal["hraness.wordcell.hosted-operation.v1"]

routes = Routes()


class Lookup(InSite):
    operation: OperationId | None = Field(None, description="An operation's id, to learn its fate")


class Publish(NewFiles):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems: ClassVar = {**NewFiles.problems, "operation": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision or 0")
    same_project: bool = Field(
        False, description="Refuse to replace a live site that came from another `project`"
    )
    allow_no_index: AllowNoIndex = False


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


class Addresses(Success):
    """A site's addresses, whether or not it is live."""

    url: str = Field(description="On the origin that all sites share")
    own_url: str | None = Field(description="At the root of an origin of its own, if it has one")


@routes.add("GET", "/sites", scope="sites:read", is_safe_without_slug=True)
async def list_sites(call: Call[RequestModel, None]) -> Sites:
    """List the token's live sites."""
    namespace, found = call.actor.namespace, []

    async def look(slug: str) -> None:
        if live := (await Site(namespace, slug).state()).live:
            site = LiveSite.of(live, call.caller.origin)
            summary = site.model_dump(include=set(SiteSummary.model_fields))
            found.append(SiteSummary(**summary))

    await for_each([call.actor.site] if call.actor.site else await namespace.slugs(), look)
    found.sort(key=lambda site: site.slug)
    return Sites(sites=found[:MAX_SLUGS], truncated=len(found) > MAX_SLUGS)


@routes.add("GET", "/sites/{slug}", scope="sites:read")
async def get_site(call: Call[Lookup, None]) -> Live | Absent | _Fate:
    """Read a site's revision, which a publication or deletion must name. A 404 has one too.

    With `operation`, learn whether that operation committed. Nothing is changed.
    """
    site = site_of(call)
    if call.params.operation:
        return await _reconcile(site, call.params.operation, call.caller.origin)
    state = await site.state()
    if state.live:
        return Live(site=LiveSite.of(state.live, call.caller.origin))
    error = Error(code="NOT_FOUND", message="No site is live at this slug", retryable=False)
    return Absent(error=error, revision=state.revision, deleted=state.head is not None)


async def _earlier_receipt(call: Call[InSite, None]) -> Published | None:
    """Another API server may have committed a request that this one would refuse."""
    try:
        operation = Operation.from_wire(call.raw["operation"])
        digest = await in_thread(request_digest, "publish", call.raw)
    except (KeyError, TypeError, ValidationError, PublishError):
        return None
    resolution = await site_of(call).reconcile(operation.id)
    if resolution and resolution.result and resolution.intent.request_digest == digest:
        return _published(resolution.result, call.caller.origin, idempotent=True)
    return None


@routes.add(
    "PUT",
    "/sites/{slug}",
    scope="publish:write",
    limits=PUBLICATION,
    earlier_reply=_earlier_receipt,
)
async def publish_site(call: Call[InSite, Publish]) -> Published | Created:
    """Publish Markdown `files`, or an uploaded `vault` or `artifact`, in place of the whole site.

    `operation` has a new lowercase UUID, and the revision that was read first. If the outcome is
    unclear, repeat the exact request: it commits at most once.
    """
    receipt = await publish(
        builder_of(call),
        call.body.operation,
        call.raw,
        await submission_in(call),
        same_project=call.body.same_project,
        allow_no_index=call.body.allow_no_index,
    )
    return _published(receipt.head, call.caller.origin, receipt.idempotent, receipt.created)


@routes.add("DELETE", "/sites/{slug}", scope="publish:write")
async def delete_site(call: Call[InSite, Delete]) -> Deleted:
    """Take a site down. Its slug stays reserved, and its revision goes on counting."""
    receipt = await site_of(call).delete(call.body.operation, call.raw)
    return _deleted(receipt.head, receipt.idempotent)


@routes.add("GET", "/sites/{slug}/addresses", scope="sites:read")
async def get_addresses(call: Call[InSite, None]) -> Addresses:
    """Learn a site's addresses. A build whose links start with / works only at `ownUrl`."""
    address = call.actor.namespace.address(call.params.slug)
    return Addresses(url=call.caller.origin + address.path, own_url=await own_url_of(call))


async def own_url_of(call: Call[InSite, object]) -> str | None:
    namespace, hosts = call.actor.namespace, call.service.options.hosts
    domains = await Domains(namespace.storage).all()
    return hosts.url_of(namespace.address(call.params.slug), call.caller.origin, domains)


async def _reconcile(site: Site, operation_id: str, origin: str) -> _Fate:
    resolution = await site.reconcile(operation_id)
    if resolution is None:
        return Unknown(operation=UnknownOperation(id=operation_id, status="unknown"))
    if head := resolution.result:
        return _published(head, origin, True) if head.site else _deleted(head, True)
    assert resolution.status != "committed"
    intent = resolution.intent
    operation = UncommittedOperation(
        **dict(intent.operation),
        kind=intent.kind,
        request_digest=intent.request_digest,
        status=resolution.status,
    )
    return Uncommitted(operation=operation, current_revision=resolution.state.revision)


def _published(head: Head, origin: str, idempotent: bool, created: bool = False) -> Published:
    assert head.site
    model, site = Created if created else Published, LiveSite.of(head.site, origin)
    return model(operation=head.operation, idempotent=idempotent, site=site)


def _deleted(head: Head, idempotent: bool) -> Deleted:
    return Deleted(
        operation=head.operation, idempotent=idempotent, deleted=head.slug, revision=head.revision
    )
