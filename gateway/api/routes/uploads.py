"""Getting bytes to the server ahead of a publication."""

import uuid
from typing import Annotated, ClassVar, Literal

from pydantic import Field, ValidateAs

from gateway.api.bodies import ARTIFACT, VAULT
from gateway.api.call import Call
from gateway.api.endpoint import ROOT, Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.api.submissions import Changes, ListedFile
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.uploads import Wanted, make_plan
from gateway.publishing.vaults import MAX_UPLOAD_BYTES, check_vault
from gateway.site.artifact import ArtifactFile
from gateway.site.contract import MAX_SITE_FILES
from gateway.site.index import PlanKind
from gateway.site.keys import UPLOAD
from gateway.site.records import Digest, OperationId, Record
from signer import ABSENT, Grant

GRANT_PATH = "/grants/{grant}"

_UPLOAD_SECONDS = 900

routes = Routes()


class NewUpload(RequestModel):
    bytes: int = Field(ge=1, le=MAX_UPLOAD_BYTES, description="The file's size")


class NewManifest(Changes):
    """A list of files. With a `base`, the live build's other files are meant too."""

    problems: ClassVar = {"files": Problem.BAD_FILES}

    files: list[Annotated[ArtifactFile, ValidateAs(ListedFile, ListedFile.file)]] = Field(
        max_length=MAX_SITE_FILES, fail_fast=True
    )
    by_pack: bool = Field(False, description="Must be true")
    fresh: bool = Field(False, description="Reuse nothing that is stored, which repairs a site")


class Fingerprints(Success):
    """What a publisher needs in order to send only what has changed."""

    revision: int = Field(description="The one that a publication must expect")
    fingerprints: str | None = Field(
        description="20 hex digits for each file of the live build, end to end: the first 12 of "
        "its SHA-256, and its path's CRC-32. Null unless a prebuilt site is live"
    )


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
    """The packs that are to be sent next."""

    digest: Digest
    pages: Literal[0] = 0
    packs: list[PackGrant]


class PackStored(Success):
    """The pack is durable."""


@routes.add("POST", "/uploads", scope="preview:write", is_safe_without_slug=True, is_tool=False)
async def create_upload(call: Call[RequestModel, NewUpload]) -> UploadGranted:
    """Get a presigned URL for one file that is too large to go inline in `files`."""
    await call.caller.quota.spend("uploads")
    signer, upload_id, size = call.service.signer, str(uuid.uuid4()), call.body.bytes
    key = UPLOAD(call.actor.namespace.key8, upload_id)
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
async def declare_artifact(call: Call[InSite, NewManifest]) -> ManifestStored:
    """List the files of a prebuilt site. Needs a token that the operator made."""
    return await _planned(call, "prebuilt")


@routes.add("POST", "/sites/{slug}/vaults", scope="preview:write", limits=VAULT, is_tool=False)
async def declare_vault(call: Call[InSite, NewManifest]) -> ManifestStored:
    """List the notes and attachments of a vault that is too large for `files`."""
    if call.body.base:
        raise PublishError(Problem.BAD_REQUEST, "A vault's manifest has no base: list every file")
    await in_thread(check_vault, call.body.files)
    return await _planned(call, "vault")


@routes.add("GET", "/sites/{slug}/fingerprints", scope="sites:read", is_tool=False)
async def get_fingerprints(call: Call[InSite, None]) -> Fingerprints:
    """Read the site's revision, and a short fingerprint of each file of its live build."""
    await call.caller.hold(call.service.downloads)
    found = await call.service.bases.fingerprints(call.site)
    return Fingerprints(revision=call.site.seen.revision, fingerprints=found)


async def _planned(call: Call[InSite, NewManifest], kind: PlanKind) -> ManifestStored:
    if not call.body.by_pack:
        raise PublishError(
            Problem.BAD_REQUEST,
            'Files are no longer uploaded one by one. Upgrade the client, or send "byPack": true '
            "and PUT each of the reply's `packs`",
        )
    call.raw.clear()  # The decoded request is larger than the list that was made of it.
    digest, wanted = await make_plan(call.site, kind, call.body.manifest(call, call.body.fresh))

    def grant(each: Wanted) -> PackGrant:
        ticket = call.service.grants.issue(call.site.address, *each, call.actor.tenant)
        pieces = [(piece.path, piece.start, piece.length) for piece in each.pack.pieces]
        return PackGrant(href=ROOT + GRANT_PATH.format(grant=ticket), pieces=pieces)

    return ManifestStored(digest=digest, packs=await in_thread(lambda: [*map(grant, wanted)]))
