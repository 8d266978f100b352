"""Getting bytes to the server ahead of a publication."""

import math
import unicodedata
import uuid
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ValidateAs, model_validator

from gateway.api.bodies import ARTIFACT, VAULT
from gateway.api.call import Call, site_of
from gateway.api.endpoint import ROOT, Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.files.packs import Pack
from gateway.publishing.files.plans import Plans, Wanted
from gateway.publishing.files.vaults import MAX_UPLOAD_BYTES, check_vault, upload_key
from gateway.site.artifact import PACK_BYTES, Artifact, ArtifactFile, Extent, SiteSize
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_FILES
from gateway.site.plan import PlanKind
from gateway.site.records import Digest, OperationId, Record
from signer import ABSENT, Grant
from signer.keys import MAX_KEY_UNITS
from signer.signing import MAX_LIFETIME

GRANT_PATH = "/grants/{grant}"

_UPLOAD_SECONDS = 900

routes = Routes()


class InManifest(InSite):
    digest: Digest = Field(description="From the reply to the manifest")


class NewUpload(RequestModel):
    bytes: int = Field(ge=1, le=MAX_UPLOAD_BYTES, description="The file's size")


class ListedFile(RequestModel):
    path: str = Field(
        max_length=MAX_KEY_UNITS, description="In Unicode NFC, with `/` between its parts"
    )
    size: int = Field(ge=0)
    sha256: Digest
    parts: list[Digest] = Field(
        default_factory=list,
        description="For a file over 8 MiB, the SHA-256 of each 8 MiB. Needed over 64 MiB",
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not unicodedata.is_normalized("NFC", self.path):
            raise ValueError(f"{self.path!a} is not in Unicode NFC")
        if self.parts and len(self.parts) != (count := math.ceil(self.size / PACK_BYTES)):
            raise ValueError(f"{self.path!r} has {count} parts of 8 MiB")
        return self

    def file(self) -> ArtifactFile:
        parts, content_type = (
            (*self.parts,) if self.size > PACK_BYTES else (),
            content_type_of(self.path),
        )
        return ArtifactFile(self.path, self.size, self.sha256, content_type, None, (), parts)


class Manifest(RequestModel):
    problems: ClassVar = {"files": Problem.BAD_FILES}

    # Each is converted as soon as it is valid, since a model takes five times a tuple's memory.
    files: list[Annotated[ArtifactFile, ValidateAs(ListedFile, ListedFile.file)]] = Field(
        min_length=1, max_length=MAX_SITE_FILES, fail_fast=True
    )

    by_pack: bool = Field(False, description="Send many files in each request, as `packs` lists")
    fresh: bool = Field(False, description="Reuse nothing that is stored, which repairs a site")

    def artifact(self) -> Artifact:
        tally, paths = SiteSize(), set[str]()
        for file in self.files:
            tally.add(file.path, file.size)
            if file.path in paths:
                raise PublishError(Problem.BAD_FILES, f"{file.path!r} is listed twice")
            paths.add(file.path)
        return Artifact(self.files)


class PageWanted(RequestModel):
    page: int = Field(ge=0, description="From 0, below the manifest's `pages`")


class UploadGranted(Success):
    """A URL that takes one PUT."""

    id: OperationId
    url: str
    method: Literal["PUT"] = "PUT"
    expires_in_seconds: int
    max_bytes: int
    note: str = 'PUT the file to the URL, then name it in `files` as {"upload": id} within a day.'


class PackGrant(Record):
    href: str = Field(description="Where to PUT the pack, relative to this API's origin")
    pieces: list[tuple[str, int, int]] = Field(
        description="The body is these, end to end: a path, a start in that file, and a length"
    )


class ManifestStored(Success):
    """With `byPack`, send the packs next. Otherwise, ask for the grants of each page."""

    digest: Digest
    pages: int
    packs: list[PackGrant]


class FileGrant(Record):
    path: str
    href: str = Field(description="Where to PUT the file, relative to this API's origin")


class Granted(Success):
    """The files of one page that the server lacks."""

    grants: list[FileGrant]
    expires_in_seconds: int


class Stored(Success):
    """The file or the pack is durable."""


@routes.add("POST", "/uploads", scope="preview:write", is_safe_without_slug=True, is_tool=False)
async def create_upload(call: Call[RequestModel, NewUpload]) -> UploadGranted:
    """Get a presigned URL for one file that is too large to go inline in `files`."""
    await call.quota.spend("uploads")
    signer, upload_id, size = call.service.signer, str(uuid.uuid4()), call.body.bytes
    key = upload_key(call.actor.namespace, upload_id)
    path = signer.sign(Grant("PUT", key, signer.expiry(_UPLOAD_SECONDS), size, ABSENT))
    return UploadGranted(
        id=upload_id,
        url=call.caller.origin + path,
        expires_in_seconds=_UPLOAD_SECONDS,
        max_bytes=size,
    )


@routes.add(
    "POST",
    "/sites/{slug}/artifacts",
    scope="preview:write",
    limits=ARTIFACT,
    trusted_only=True,
    is_tool=False,
)
async def declare_artifact(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the files of a prebuilt site. Needs a token that the operator made."""
    return await _planned(call, "prebuilt", await in_thread(call.body.artifact))


@routes.add("POST", "/sites/{slug}/vaults", scope="preview:write", limits=VAULT, is_tool=False)
async def declare_vault(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the notes and attachments of a vault that is too large for `files`."""
    vault = await in_thread(call.body.artifact)
    await in_thread(check_vault, vault.files)
    return await _planned(call, "vault", vault)


@routes.add(
    "POST",
    "/sites/{slug}/artifacts/{digest}/grants",
    scope="preview:write",
    trusted_only=True,
    is_tool=False,
)
async def grant_artifact_files(call: Call[InManifest, PageWanted]) -> Granted:
    """Get a grant for each file of a page that is neither uploaded nor in the live revision."""
    return await _granted(call, "prebuilt")


@routes.add("POST", "/sites/{slug}/vaults/{digest}/grants", scope="preview:write", is_tool=False)
async def grant_vault_files(call: Call[InManifest, PageWanted]) -> Granted:
    """Get a grant for each file of a page whose content the server lacks."""
    return await _granted(call, "vault")


async def _planned(call: Call[InSite, Manifest], kind: PlanKind, files: Artifact) -> ManifestStored:
    call.raw.clear()  # The decoded request is larger than the list that was made of it.
    plans, fresh = Plans(site_of(call), kind), call.body.fresh
    if not call.body.by_pack:
        pages = await plans.by_file(files, fresh=fresh)
        return ManifestStored(digest=files.digest, pages=pages, packs=[])

    def grant(wanted: Wanted) -> PackGrant:
        pieces = [(piece.path, piece.start, piece.length) for piece in wanted.pack.pieces]
        return PackGrant(href=_href(call, *wanted), pieces=pieces)

    grants = map(grant, await plans.by_pack(files, fresh=fresh))
    return ManifestStored(digest=files.digest, pages=0, packs=await in_thread(lambda: [*grants]))


async def _granted(call: Call[InManifest, PageWanted], kind: PlanKind) -> Granted:
    wanted = await Plans(site_of(call), kind).page(call.params.digest, call.body.page)
    grants = (FileGrant(path=pack.pieces[0].path, href=_href(call, pack)) for pack in wanted)
    return Granted(grants=await in_thread(lambda: [*grants]), expires_in_seconds=MAX_LIFETIME)


def _href(call: Call[InSite, object], pack: Pack, listing: Extent | None = None) -> str:
    address = call.actor.namespace.address(call.params.slug)
    ticket = call.service.grants.issue(address, pack, listing, call.actor.holder)
    return ROOT + GRANT_PATH.format(grant=ticket)
