"""Whether every record that visitors depend on parses, and every kept version is whole."""

import time
from enum import Enum
from typing import NamedTuple

from gateway.concurrency import Progress, silently
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.traffic import unreadable_traffic
from gateway.site.artifact import excess_for_worker
from gateway.site.domains import DomainTable
from gateway.site.keys import DOMAINS, HEAD, LEDGER, POINTER, Address
from gateway.site.ledger import LayoutName
from gateway.versions.direct import StoreRecords
from gateway.versions.flat import FlatVersion
from gateway.versions.packed import PackedVersion
from gateway.versions.survey import Survey, survey_site
from gateway.versions.version import Verified, Version
from signer.keys import AREAS

_TRIES = 3
_MAX_REASONS = 10


class Verdict(Enum):
    WHOLE = "whole"
    DELETED = "deleted"
    UNCONFIRMED = "unconfirmed"  # nothing is seen to be wrong, but a digest does not match
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


class Diagnosis(NamedTuple):
    key: str  # of a site's head or legacy pointer, or of the record at fault
    verdict: Verdict
    reason: str = ""


async def count_objects(records: StoreRecords) -> dict[str, int]:
    """Counts the objects of each area that has any."""
    counts = {area: len(await records.keys(f"{area}/")) for area in AREAS}
    return {area: count for area, count in counts.items() if count}


async def check_sites(records: StoreRecords, progress: Progress = silently) -> list[Diagnosis]:
    """Returns a finding for each site, and one for each other record that is at fault."""
    heads, layout = await records.keys(HEAD.prefix()), await records.layout()
    strays = (key for key in heads if not HEAD.parse(key))
    findings = [Diagnosis(key, Verdict.DAMAGED, "this key is no site's head") for key in strays]
    sites: dict[Address, str] = {}
    for template in (HEAD, POINTER, LEDGER):  # A site with only a ledger may have previews.
        for fields in filter(None, map(template.parse, await records.keys(template.prefix()))):
            sites.setdefault(Address(*fields), template(*fields))

    failures, advance = dict[str, BackendError](), progress("Sites", len(sites))
    for address, key in sites.items():
        try:
            if judged := await _judge_site(records, address, layout):
                findings.append(Diagnosis(key, *judged))
        except BackendError as error:
            failures[key] = error
        advance(1)
    try:
        await records.read(DOMAINS, DomainTable)
    except BackendError as error:
        failures[DOMAINS] = error
    for key, failure in (failures | await unreadable_traffic(records)).items():
        verdict = Verdict.DAMAGED if isinstance(failure, DamagedObject) else Verdict.UNREADABLE
        findings.append(Diagnosis(key, verdict, str(failure)))
    return sorted(findings, key=lambda each: each.key)


async def _judge_site(
    records: StoreRecords, address: Address, layout: LayoutName
) -> tuple[Verdict, str] | None:
    """Judges a site, if it has anything. A version that is collected meanwhile is no damage."""
    verified: Verified = set()
    for _ in range(_TRIES):
        survey = await survey_site(records, address, time.time())
        faults, doubts = await _verify(survey, layout, verified)
        if faults and not await survey.is_current():
            continue
        if reasons := faults or doubts:
            more = [f"and {len(reasons) - _MAX_REASONS:,} more"] * (len(reasons) > _MAX_REASONS)
            verdict = Verdict.DAMAGED if faults else Verdict.UNCONFIRMED
            return verdict, "; ".join(reasons[:_MAX_REASONS] + more)
        if survey.state.head and not survey.state.live:
            return Verdict.DELETED, ""
        return (Verdict.WHOLE, "") if any(each.is_promised for each in survey.kept) else None
    return Verdict.UNREADABLE, "it keeps changing"


async def _verify(
    survey: Survey, layout: LayoutName, verified: Verified
) -> tuple[list[str], list[str]]:
    """Returns what is wrong with a site's versions and previews, and what is in doubt."""
    faults, doubts = [], []
    for kept in reversed([each for each in survey.kept if each.is_promised or each.damage]):
        try:
            version = await survey.open(kept)
            if doubt := await version.verify(verified):
                doubts.append(f"{kept.name}: {doubt}")
            if layout == "worker" and kept.head and kept.is_live:
                await _verify_for_worker(version, verified)
        except DamagedObject as error:
            faults.append(f"{kept.name}: {error}")
    return faults, doubts


async def _verify_for_worker(live: Version, verified: Verified) -> None:
    if excess := live.site.excess_for_worker() or excess_for_worker(await live.files()):
        raise DamagedObject(f"the store has the worker layout, but {excess}")
    if isinstance(live, PackedVersion):
        try:
            await FlatVersion(live.digest, live.record, live.head, live.packs).files()
        except DamagedObject as error:
            advice = "Its packs are whole: `sitegate layout worker` writes missing files again"
            raise DamagedObject(f"{error}. {advice}") from None
