"""A plan: where a manifest's files will be once the missing packs have been sent."""

from collections.abc import Sequence
from typing import Literal

from gateway.site.artifact import Extent
from gateway.site.index import Page
from gateway.site.ledger import Base
from gateway.site.records import V1, Record

PlanKind = Literal["prebuilt", "vault"]


class Plan(Record):
    """It keeps nothing from the collector, which removes it once `epoch` is before the cut-off."""

    v: V1
    epoch: int
    bases: Sequence[Base]
    fresh: bool  # The publication is to reuse nothing.
    fingerprint: str  # Two plans of one manifest with the same fingerprint are the same plan.
    tree: list[Page]
    uploads: list[str]  # These are the packs that the publisher sends.
    # If files are granted one by one, these list the wanted ones of each page of the manifest.
    pages: Sequence[Extent] = ()

    @classmethod
    def decode(cls, body: bytes) -> "Plan":
        return cls.model_validate_json(body, by_name=False)
