"""A site is published as the Worker's own API server does it, with files under `s/` and a head."""

import hashlib
from collections.abc import Mapping

from gateway.concurrency import for_each
from gateway.site.artifact import Artifact, check_path, file_of
from gateway.site.keys import JOURNAL, Address, artifact_prefix, check_slug
from gateway.site.records import (
    CommittedOperation,
    Head,
    SiteRecord,
    decode_head,
    new_operation,
    timestamp,
)
from signer import ABSENT, Condition, StorageClient
from signer.grants import SHA256

OWNER = hashlib.sha256(b"emulator").hexdigest()

_JSON = "application/json"


async def publish_flat(
    storage: StorageClient, owner: str, slug: str, files: Mapping[str, bytes | str], now: float
) -> str:
    """Returns the site's path."""
    check_slug(slug)
    if not SHA256.fullmatch(owner):
        raise ValueError("owner is a token's SHA-256, as 64 lowercase hex digits")
    bodies = {
        path: body.encode() if isinstance(body, str) else body for path, body in files.items()
    }
    for path in bodies:
        check_path(path)
    artifact = Artifact(file_of(path, body) for path, body in bodies.items())
    address = Address(owner[:8], slug)
    stored = await storage.get(address.head_key)
    old = stored and decode_head(stored.body, address)
    revision = old.revision + 1 if old else 1
    head = head_for(owner, slug, artifact.digest, revision, len(bodies), artifact.size, now)

    prefix = artifact_prefix(address.key8, artifact.digest)
    await for_each(
        artifact.files,
        lambda file: storage.put(
            prefix + file.path, bodies[file.path], content_type=file.content_type
        ),
    )
    if isinstance(old, Head):
        # The API server under test may have written this head, and will look for its receipt.
        receipt = JOURNAL(old.owner_digest, slug, old.operation.id, "receipt")
        if not await storage.get(receipt):
            await storage.put(receipt, old.encode(), condition=ABSENT, content_type=_JSON)
    unchanged = Condition(stored.identity) if stored else ABSENT
    await storage.put(address.head_key, head.encode(), condition=unchanged, content_type=_JSON)
    return address.path


def head_for(
    owner: str, slug: str, digest: str, revision: int, files: int = 1, size: int = 1, now: float = 0
) -> Head:
    """Returns the head of a new operation that publishes the artifact with this digest."""
    site = SiteRecord(
        v=1,
        slug=slug,
        key8=owner[:8],
        digest=digest,
        source_digest=f"sha256:{digest}",
        revision=revision,
        notes=0,
        files=files,
        bytes=size,
        created_at=timestamp(now),
        updated_at=timestamp(now),
    )
    operation = CommittedOperation(
        **dict(new_operation(revision - 1)),
        kind="publish",
        request_digest=digest,
        revision=revision,
        status="committed",
    )
    return Head(
        v=2,
        slug=slug,
        key8=site.key8,
        owner_digest=owner,
        revision=revision,
        site=site,
        operation=operation,
    )
