"""Why a copy leaves something behind, and whether a head may replace the target's."""

from collections.abc import Container
from enum import Enum

from gateway.site.keys import JOURNAL
from gateway.site.records import Head, SiteRecord


class Obstacle(Enum):
    NEWER = "the target's head is newer"
    DIVERGED = "the target's head is not in the source's history"
    INCOMPLETE = "the source lacks some of its files"
    COLLECTED = "it was replaced and collected during the copy: run it again"
    DAMAGED = "it is damaged in the source, or names an artifact that is"
    INVALID = "it is invalid in the source, so its receipts stay behind too"
    IN_USE = "the target has publications of its own, and may have changed or removed it"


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
