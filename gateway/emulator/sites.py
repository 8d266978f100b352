"""Sites as the Worker knows them: files under `s/`, and a head."""

import hashlib
from collections.abc import Mapping

from gateway.concurrency import for_each
from gateway.errors import InvalidRecord
from gateway.publishing.operations import head_of
from gateway.publishing.signed import SignedRecords
from gateway.site.artifact import checked_artifact, file_of
from gateway.site.keys import JOURNAL, Address, artifact_prefix, check_slug
from gateway.site.records import Head, Intent, SiteRecord, new_operation, timestamp
from gateway.versions.site import SiteReader
from signer import Code, Refusal, StorageClient
from signer.grants import SHA256

OWNER = hashlib.sha256(b"emulator").hexdigest()


async def publish_flat(
    storage: StorageClient, owner: str, slug: str, files: Mapping[str, bytes | str], now: float
) -> str:
    """Publishes as the Worker's own API server does, and returns the site's path."""
    check_slug(slug)
    if not SHA256.fullmatch(owner):
        raise ValueError("owner is a token's SHA-256, as 64 lowercase hex digits")
    bodies = {path: it.encode() if isinstance(it, str) else it for path, it in files.items()}
    artifact = checked_artifact([file_of(path, body) for path, body in bodies.items()])
    records, address = SignedRecords(storage), Address(owner[:8], slug)
    old, unchanged = await SiteReader(records, address).head()
    revision = old.revision + 1 if old else 1
    head = head_for(owner, slug, artifact.digest, revision, len(bodies), artifact.size, now)

    prefix = artifact_prefix(address.key8, artifact.digest)
    await for_each(
        artifact.files,
        lambda it: storage.put(prefix + it.path, bodies[it.path], content_type=it.content_type),
    )
    if isinstance(old, Head):
        # The API server under test may have written this head, and will look for its receipt.
        await records.ensure(JOURNAL(old.owner_digest, slug, old.operation.id, "receipt"), old)
    await storage.put(
        address.head_key, head.encode(), condition=unchanged, content_type="application/json"
    )
    return address.path


def head_for(
    owner: str, slug: str, digest: str, revision: int, files: int = 1, size: int = 1, now: float = 0
) -> Head:
    """Returns the head of a new operation that publishes the artifact with this digest."""
    site = SiteRecord(
        v=1,
        **Address(owner[:8], slug)._asdict(),
        digest=digest,
        source_digest=f"sha256:{digest}",
        revision=revision,
        notes=0,
        files=files,
        bytes=size,
        created_at=timestamp(now),
        updated_at=timestamp(now),
    )
    new = new_operation(revision - 1)
    intent = Intent(
        v=1, owner_digest=owner, slug=slug, operation=new, kind="publish", request_digest=digest
    )
    return head_of(intent, site)


async def refusal_of_visits(
    storage: StorageClient, address: Address, *, strict: bool
) -> Refusal | None:
    """Returns what visitors get if a site's head is invalid, with the member at fault."""
    try:
        head, _ = await SiteReader(SignedRecords(storage), address).head()
    except InvalidRecord as error:
        return Refusal(error.code, str(error))
    excess = head.site.excess_for_worker() if strict and head and head.site else None
    return Refusal(Code.INVALID_SITE_HEAD, excess) if excess else None
