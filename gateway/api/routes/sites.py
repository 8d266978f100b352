"""Reading, publishing and deleting sites."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationError, field_validator, model_validator
from pydantic.alias_generators import to_camel

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call, builder_of, site_of
from gateway.api.endpoint import Routes
from gateway.api.models import Decorations, Error, Failure, InSite, RequestModel, Success
from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.publish import Prebuilt, Vault, publish
from gateway.publishing.build.sources import MAX_GLOB_LENGTH, MAX_GLOBS
from gateway.publishing.commit.operations import Site, request_digest
from gateway.publishing.commit.versions import COMMIT, Label
from gateway.publishing.files.vaults import check_vault_path
from gateway.publishing.namespace import MAX_SLUGS
from gateway.render.markdown.options import VaultOptions
from gateway.site.contract import CONTRACT, MAX_REQUEST_FILES
from gateway.site.keys import Address
from gateway.site.ledger import Provenance
from gateway.site.records import (
    MAX_SAFE_INTEGER,
    MAX_TITLE,
    CommittedOperation,
    Digest,
    Head,
    Kind,
    Operation,
    OperationId,
    Record,
    SiteRecord,
    Slug,
    check_units,
)

MAX_UPLOADS = 32
MAX_INLINE_BYTES = 4 * 2**20

_VAULT_ONLY = {"files", "vault", *map(to_camel, VaultOptions.model_fields)} - {"title"}

_Contract = Literal["hraness.wordcell.hosted-operation.v1"]

routes = Routes()


class Lookup(InSite):
    operation: OperationId | None = Field(None, description="An operation's id, to learn its fate")


class Encoded(RequestModel):
    base64: str


class Uploaded(RequestModel):
    upload: OperationId = Field(description="The id of an upload")


def _form_of(entry: object) -> str:
    if isinstance(entry, dict):
        return "{upload}" if "upload" in entry else "{base64}"
    return "text"


_File = Annotated[
    Annotated[str, Tag("text")]
    | Annotated[Encoded, Tag("{base64}")]
    | Annotated[Uploaded, Tag("{upload}")],
    Discriminator(_form_of),
]


class NewFiles(Decorations, VaultOptions):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems: ClassVar = {
        **Decorations.problems,
        "files": Problem.BAD_FILES,
        "selection": Problem.BAD_SELECTION,
    }

    files: (
        Annotated[
            dict[str, _File], Field(min_length=1, max_length=MAX_REQUEST_FILES, fail_fast=True)
        ]
        | None
    ) = Field(None, description="Markdown notes and their attachments, by path")
    vault: Digest | None = Field(None, description="The digest of an uploaded vault")
    artifact: Digest | None = Field(None, description="The digest of an uploaded prebuilt site")
    keep_assets: list[Annotated[str, Field(min_length=1, max_length=MAX_GLOB_LENGTH)]] = Field(
        [], max_length=MAX_GLOBS, description="Globs for files of the live build to keep this once"
    )
    label: Label | None = Field(None, description="For the list of versions or previews")
    commit: Annotated[str, Field(pattern=f"^{COMMIT}$")] | None = Field(
        None, description="The commit that it was built from"
    )
    sequence: Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)] | None = Field(
        None, description="The build's number. It is refused if a higher one has been published"
    )
    project: Digest | None = Field(None, description="Any digest that stands for its project")

    @model_validator(mode="before")
    @classmethod
    def _has_one_source(cls, body: Any) -> Any:
        if isinstance(body, dict):
            if sum(body.get(name) is not None for name in ("files", "vault", "artifact")) != 1:
                raise ValueError("needs exactly one of files, vault and artifact")
            if body.get("artifact") and (unused := body.keys() & _VAULT_ONLY):
                raise ValueError(f"cannot have {min(unused)[:80]!r} beside artifact")
        return body

    @field_validator("title")
    @classmethod
    def _fits_a_head(cls, title: str | None) -> str | None:
        return check_units(title, MAX_TITLE)

    @field_validator("selection", mode="before")
    @classmethod
    def _without_empty_scopes(cls, selection: Any) -> Any:
        """`repositoryScopes` is not supported, but an empty list of them asks for nothing."""
        if isinstance(selection, dict) and selection.get("repositoryScopes") == []:
            return {name: value for name, value in selection.items() if name != "repositoryScopes"}
        return selection

    @field_validator("files", mode="before")
    @classmethod
    def _has_usable_paths(cls, files: Any) -> Any:
        """Paths are checked first, because each error in an entry holds a copy of its path."""
        for path in files if isinstance(files, dict) else ():
            check_vault_path(path)
        return files

    @field_validator("files")
    @classmethod
    def _files_fit(cls, files: dict[str, _File] | None) -> dict[str, _File] | None:
        entries = files or {}
        if sum(isinstance(entry, Uploaded) for entry in entries.values()) > MAX_UPLOADS:
            raise ValueError(f"has over {MAX_UPLOADS} uploads")
        if sum(map(len, _inline(entries).values())) > MAX_INLINE_BYTES:
            raise ValueError(f"has over {MAX_INLINE_BYTES // 2**20} MiB inline: use uploads")
        return files

    def options(self) -> VaultOptions:
        return VaultOptions.model_construct(
            **{name: getattr(self, name) for name in VaultOptions.model_fields}
        )

    def inline_files(self) -> dict[str, bytes]:
        return _inline(self.files or {})

    def uploads(self) -> dict[str, str]:
        entries = (self.files or {}).items()
        return {path: entry.upload for path, entry in entries if isinstance(entry, Uploaded)}


class Publish(NewFiles):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems: ClassVar = {**NewFiles.problems, "operation": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision or 0")


def _inline(files: Mapping[str, _File]) -> dict[str, bytes]:
    bodies = {}
    for path, entry in files.items():
        try:
            if isinstance(entry, str):
                bodies[path] = entry.encode()
            elif isinstance(entry, Encoded):
                bodies[path] = _decode_base64(entry.base64)
        except ValueError:
            form = "Unicode" if isinstance(entry, str) else "base64"
            raise PublishError(Problem.BAD_FILES, f"{path!r} is not valid {form}") from None
    return bodies


def _decode_base64(text: str) -> bytes:
    """It may be wrapped, unpadded or URL-safe, as the Worker's API server allows."""
    digits = text.encode("ascii").translate(None, b" \t\r\n").rstrip(b"=")
    return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)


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


@routes.add("GET", "/sites", scope="sites:read")
async def list_sites(call: Call[RequestModel, None]) -> Sites:
    """List the token's live sites."""
    namespace, found = call.actor.namespace, []

    async def look(slug: str) -> None:
        if live := (await Site(namespace, slug).state()).live:
            site = LiveSite.of(live, call.caller.origin)
            summary = site.model_dump(include=set(SiteSummary.model_fields))
            found.append(SiteSummary(**summary))

    await for_each(await namespace.slugs(), look)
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
    body, files = call.body, await files_in(call)
    receipt = await publish(
        builder_of(call), body.operation, call.raw, files, body.keep_assets, body.label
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
    address, origin = call.actor.namespace.address(call.params.slug), call.caller.origin
    return Addresses(
        url=origin + address.path, own_url=call.service.options.hosts.url_of(address, origin)
    )


async def files_in(call: Call[InSite, NewFiles]) -> Prebuilt | Vault:
    body = call.body
    if body.artifact:
        call.actor.require_trust()
        return Prebuilt(body.artifact, body.title)
    inline = await in_thread(body.inline_files)
    return Vault(body.vault, inline, body.uploads(), body.options(), call.caller.origin)


def provenance_of(call: Call[InSite, NewFiles]) -> Provenance:
    given = call.body.model_dump(include={"commit", "sequence", "project"})
    return Provenance(**given, published_by=call.actor.label)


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
