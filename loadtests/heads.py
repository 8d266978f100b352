"""A head record for a load that writes heads directly."""

from gateway.site.keys import Address
from gateway.site.records import CommittedOperation, Head, SiteRecord, new_operation, timestamp


def head_record(address: Address, digest: str, revision: int = 1) -> bytes:
    """`address.key8` must be hex."""
    place = {**address._asdict(), "revision": revision}
    counts = {"notes": 0, "files": 1, "bytes": 1}
    times = {"created_at": timestamp(0), "updated_at": timestamp(0)}
    site = SiteRecord(
        v=1, digest=digest, source_digest=f"sha256:{digest}", **place, **counts, **times
    )
    operation = CommittedOperation(
        **dict(new_operation(revision - 1)),
        kind="publish",
        request_digest=digest,
        revision=revision,
        status="committed",
    )
    return Head(
        v=2, **place, owner_digest=address.key8 * 8, site=site, operation=operation
    ).encode()
