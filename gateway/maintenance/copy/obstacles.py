"""Why a copy leaves a record behind: the files that it names, or the head it would replace."""

from collections.abc import Container
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from gateway.maintenance.site_history import head_in
from gateway.site.keys import JOURNAL, Address
from gateway.site.records import Head, SiteRecord, parse_pointer
from signer import Refusal


class Obstacle(Enum):
    NEWER = "the target's head is newer"
    DIVERGED = "the target's head is not in the source's history"
    INCOMPLETE = "the source lacks some of its files"
    COLLECTED = "it was replaced and collected during the copy: run it again"
    DAMAGED = "it is damaged in the source, or names an artifact that is"
    INVALID = "it is invalid in the source, so its receipts stay behind too"
    TOO_LARGE = "the target is in the worker layout, where no file may be over 64 MiB"
    PRIVATE = "it has a password, and the target is in the worker layout"
    MARKED = "a collector is deleting its flat files in the target: run it again"
    IN_USE = "the target has publications of its own, and may have changed or removed it"


class Claim(NamedTuple):
    """A record's word that an artifact is complete."""

    key8: str
    digest: str
    head: Head | SiteRecord | None


def claim_in(key: str, body: bytes) -> Claim | None:
    """`key` is that of a head, a prepared head or a legacy pointer."""
    match key.split("/"):
        case ["m", key8, _]:
            with suppress(Refusal):
                return Claim(key8, parse_pointer(body), None)
        case ["ops", owner, slug, _, _]:
            key = Address(owner[:8], slug).head_key
    head = head_in(key, body)
    return Claim(head.key8, head.site.digest, head) if head and head.site else None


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
