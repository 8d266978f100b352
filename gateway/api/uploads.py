"""Getting bytes to the server ahead of a publication."""

import uuid

from gateway.api.call import Call
from gateway.api.endpoint import ROOT
from gateway.api.replies import FileGrant, Granted, ManifestStored, UploadGranted
from gateway.api.requests import InManifest, InSite, Manifest, NewUpload, PageWanted, RequestModel
from gateway.api.sites import site_of
from gateway.concurrency import in_thread
from gateway.publishing.access.actor import Holder
from gateway.publishing.files.manifests import Manifests
from gateway.publishing.files.tickets import (
    UploadTickets,
    Wanted,
    wanted_for_artifact,
    wanted_for_vault,
)
from gateway.publishing.files.vaults import check_vault, upload_key
from signer import ABSENT, Grant
from signer.signing import MAX_LIFETIME

GRANT_PATH = "/grants/{grant}"

_UPLOAD_SECONDS = 900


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


async def declare_artifact(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the files of a prebuilt site. Needs a token that the operator made."""
    artifact = await in_thread(call.body.artifact)
    pages = await Manifests(call.actor.namespace, "prebuilt").save(artifact)
    return ManifestStored(digest=artifact.digest, pages=pages)


async def declare_vault(call: Call[InSite, Manifest]) -> ManifestStored:
    """List the notes and attachments of a vault that is too large for `files`."""
    vault = await in_thread(call.body.artifact)
    await in_thread(check_vault, vault.files)
    manifests = Manifests(call.actor.namespace, "vault")
    if not await manifests.has(vault.digest):
        await call.quota.spend("vaults")
        await call.quota.spend("vault_bytes", vault.size)
    return ManifestStored(digest=vault.digest, pages=await manifests.save(vault))


async def grant_artifact_files(call: Call[InManifest, PageWanted]) -> Granted:
    """Get a grant for each file of a page that is neither uploaded nor in the live revision."""
    wanted = await wanted_for_artifact(site_of(call), call.params.digest, call.body.page)
    return await in_thread(_granted, call.service.grants, call.actor.holder, wanted)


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
