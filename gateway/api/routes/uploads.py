"""Getting bytes to the server ahead of a publication."""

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
from gateway.publishing.access.actor import Holder
from gateway.publishing.files.manifests import Manifests
from gateway.publishing.files.tickets import (
    UploadTickets,
    Wanted,
    wanted_for_artifact,
    wanted_for_vault,
)
from gateway.publishing.files.vaults import MAX_UPLOAD_BYTES, check_vault, upload_key
from gateway.site.artifact import Artifact, ArtifactFile, SiteSize
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_SITE_FILES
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

    @model_validator(mode="after")
    def _is_in_nfc(self) -> Self:
        if not unicodedata.is_normalized("NFC", self.path):
            raise ValueError(f"{self.path!a} is not in Unicode NFC")
        return self

    def file(self) -> ArtifactFile:
        return ArtifactFile(self.path, self.size, self.sha256, content_type_of(self.path))


class Manifest(RequestModel):
    problems: ClassVar = {"files": Problem.BAD_FILES}

    # Each is converted as soon as it is valid, since a model takes five times a tuple's memory.
    files: list[Annotated[ArtifactFile, ValidateAs(ListedFile, ListedFile.file)]] = Field(
        min_length=1, max_length=MAX_SITE_FILES, fail_fast=True
    )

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


@routes.add("POST", "/uploads", scope="publish:write", is_tool=False)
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
    scope="publish:write",
    limits=ARTIFACT,
    trusted_only=True,
    is_tool=False,
)
async def declare_artifact(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the files of a prebuilt site. Needs a token that the operator made."""
    artifact = await in_thread(call.body.artifact)
    pages = await Manifests(call.actor.namespace, "prebuilt").save(artifact)
    return ManifestStored(digest=artifact.digest, pages=pages)


@routes.add("POST", "/sites/{slug}/vaults", scope="publish:write", limits=VAULT, is_tool=False)
async def declare_vault(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the notes and attachments of a vault that is too large for `files`."""
    vault = await in_thread(call.body.artifact)
    await in_thread(check_vault, vault.files)
    manifests = Manifests(call.actor.namespace, "vault")
    if not await manifests.has(vault.digest):
        await call.quota.spend("vaults")
        await call.quota.spend("vault_bytes", vault.size)
    return ManifestStored(digest=vault.digest, pages=await manifests.save(vault))


@routes.add(
    "POST",
    "/sites/{slug}/artifacts/{digest}/grants",
    scope="publish:write",
    trusted_only=True,
    is_tool=False,
)
async def grant_artifact_files(call: Call[InManifest, PageWanted]) -> Granted:
    """Get a grant for each file of a page that is neither uploaded nor in the live revision."""
    wanted = await wanted_for_artifact(site_of(call), call.params.digest, call.body.page)
    return await in_thread(_granted, call.service.grants, call.actor.holder, wanted)


@routes.add("POST", "/sites/{slug}/vaults/{digest}/grants", scope="publish:write", is_tool=False)
async def grant_vault_files(call: Call[InManifest, PageWanted]) -> Granted:
    """Get a grant for each file of a page whose content the server lacks."""
    wanted = await wanted_for_vault(call.actor.namespace, call.params.digest, call.body.page)
    return await in_thread(_granted, call.service.grants, call.actor.holder, wanted)


def _granted(grants: UploadTickets, holder: Holder, wanted: list[Wanted]) -> Granted:
    issued = [
        FileGrant(path=each.path, href=ROOT + GRANT_PATH.format(grant=grants.issue(each, holder)))
        for each in wanted
    ]
    return Granted(grants=issued, expires_in_seconds=MAX_LIFETIME)
