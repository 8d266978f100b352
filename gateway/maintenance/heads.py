"""Whether a head may take the place of the one in another store."""

from collections.abc import Container
from enum import Enum

from gateway.site.keys import JOURNAL, site_decided_by
from gateway.site.records import Head, SiteRecord, parse_head
from signer import Refusal


class Obstacle(Enum):
    NEWER = "the target's head is newer"
    DIVERGED = "the target's head is not in the source's history"
    INCOMPLETE = "the source lacks some of its files"
    COLLECTED = "it was replaced and collected during the copy: run it again"
    DAMAGED = "it is damaged in the source, or names an artifact that is"
    INVALID = "it is invalid in the source, so its receipts stay behind too"
    IN_USE = "the target has publications of its own, and may have changed or removed it"


def head_in(key: str, body: bytes) -> Head | SiteRecord | None:
    """None if it is invalid."""
    address = site_decided_by(key)
    try:
        return parse_head(body, address) if address else None
    except Refusal:
        return None


def obstacle_to_replacing(
    old: Head | SiteRecord | None, new: Head | SiteRecord | None, journals: Container[str]
) -> Obstacle | None:
    """A head gives way only to one that descends from it, which then holds its receipt."""
    if old is None or new is None or old.revision == new.revision:
        return Obstacle.DIVERGED
    if old.revision > new.revision:
        return Obstacle.NEWER
    if isinstance(old, Head) and _receipt_key(old) not in journals:
        return Obstacle.DIVERGED
    return None


def _receipt_key(head: Head) -> str:
    return JOURNAL(head.owner_digest, head.slug, head.operation.id, "receipt")
