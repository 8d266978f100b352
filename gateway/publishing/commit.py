"""The one way in which files go live: a candidate passes the guards, and is committed.

A publication, a draft and a patch build their candidate. A preview is a candidate that is saved
instead, and a promotion or a rollback loads one that was saved before.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gateway.concurrency import for_each, in_thread, together
from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.publishing.operations import Receipt, Request, head_of, run_operation
from gateway.publishing.site import OpenSite
from gateway.render.quality import QualityReport
from gateway.site.artifact import HOME_PAGE, ArtifactFile, excess_for_worker
from gateway.site.index import (
    OPEN_TAB_SECONDS,
    Index,
    Predecessor,
    PreviewFacts,
    index_id,
    path_hash,
)
from gateway.site.keys import INDEX, VERSION
from gateway.site.ledger import Ledger
from gateway.site.lookup import replaced_assets
from gateway.site.records import MAX_TITLE, Head, Intent, SiteRecord, cut_to_units, timestamp
from gateway.site.rules import RULE_FILES
from gateway.site.version import Base, Provenance, VersionRecord
from gateway.versions.flat import check_fits_worker, write_flat
from gateway.versions.packed import PackedVersion
from gateway.versions.version import GoneVersion, Verified, Version, home_pages

_MAX_PREDECESSORS = 32
_VERSIONS_AT_ONCE = 100


class HeadFacts(NamedTuple):
    """What a head says of a version, apart from its files."""

    source_digest: str  # of what the files were made from
    title: str | None = None
    notes: int = 0
    skipped_assets: int | None = 0

    @classmethod
    def of(cls, facts: SiteRecord | PreviewFacts) -> "HeadFacts":
        return cls(facts.source_digest, facts.title, facts.notes, facts.skipped_assets)


@dataclass(frozen=True)
class Candidate:
    """A version whose files are all stored, and which could go live."""

    digest: str
    files: Sequence[ArtifactFile]  # as visitors would get them
    about: HeadFacts
    record: VersionRecord
    report: QualityReport | None  # None if there was nothing to add or to warn of
    index: Index | None  # a flat version has none
    epoch: int  # it relies on the packs of this epoch and later,
    bases: Collection[Base]  # and on those of these versions and previews

    def recorded(self, **members: Any) -> "Candidate":
        """Returns the candidate with other members in its version record."""
        return replace(self, record=self.record.model_copy(update=members))


class Guards(NamedTuple):
    """Checks that keep a mistaken or a late publication from replacing a good site.

    Each is made against the head that the operation expects, so it still holds at the commit.
    """

    provenance: Provenance = Provenance()
    same_project: bool = False
    keep_home_page: bool = False

    async def check_origin(self, site: OpenSite) -> None:
        """Makes the checks that need no files, and so come before any are built."""
        live = await site.live()
        # A site whose project is unknown may be replaced, or older sites could not be updated.
        project = (await live.provenance()).project if live and self.same_project else None
        if project not in (None, self.provenance.project):
            message = f"The live site {site.address.slug!r} was published from another project"
            raise PublishError(Problem.OTHER_PROJECT, message)
        if self.provenance.sequence is not None:
            check_sequence(self.provenance, await _highest_sequence(site))

    async def check_files(self, site: OpenSite, candidate: Candidate) -> None:
        check_quality(candidate.report)
        if self.keep_home_page and await _drops_home_page(site, candidate.files):
            message = f"The live site has a home page, and this build has no {HOME_PAGE}"
            raise PublishError(Problem.NO_HOME_PAGE, message)


class Blocked(PublishError):
    """The quality report has errors, so the version may be previewed but not published."""

    def __init__(self, report: QualityReport) -> None:
        first = report.issues[0]
        super().__init__(Problem.QUALITY_ERRORS, f"{first.title}. {first.detail}")
        self.report = report


NO_GUARDS = Guards()


async def commit(
    site: OpenSite,
    request: Request,
    make: Callable[[], Awaitable[Candidate]],
    guards: Guards = NO_GUARDS,
    *,
    is_cheap: bool = False,
) -> Receipt:
    """Makes a candidate live. It is not needed if an earlier try at the request has stored one.

    A cheap one is made all the same, while that is being found out. Like an upload, it then
    leaves only packs for the collector.
    """

    async def make_checked() -> Candidate:
        await guards.check_origin(site)
        async with unless_overtaken(site):
            candidate = await make()
            await guards.check_files(site, candidate)
        return candidate

    async def prepare(intent: Intent) -> Head:
        candidate = await (early or make_checked())
        head = head_of(intent, _site_record(site, candidate))
        await _save_version(site, head, candidate)
        return head

    is_due = request.operation.expected_revision == site.seen.revision
    early = asyncio.create_task(make_checked()) if is_cheap and is_due else None
    try:
        return await run_operation(site, request, prepare)
    finally:
        if early:  # Its failure counts only if the candidate was needed.
            await asyncio.gather(early, return_exceptions=True)


async def load(site: OpenSite, version: Version, about: HeadFacts, base: Base) -> Candidate:
    """Makes a candidate of a stored version or preview, if it is whole and the token may show it.

    A bucket's own rules, or a mistake, may have removed what Sitegate would keep. So whatever it
    does not share with the live version is read.
    """
    verified: Verified = set()
    with suppress(DamagedObject):
        if isinstance(live := await site.live(), PackedVersion):
            verified.update(each for file in await live.files() for each in file.extents)
    await version.verify(verified)
    snapshot, report = await together(version.content("snapshot"), version.content("report"))
    site.actor.require_trust_for(version.record.kind, snapshot)
    await site.spend("publishes")

    epoch, provenance = site.seen.ledger.epoch, (await version.provenance()).inherited()
    record = {"provenance": provenance, "restores": None, "promotes": None}
    return Candidate(
        version.digest,
        await version.files(),
        about,
        version.record.model_copy(update=record),
        QualityReport.model_validate(report) if report else None,
        version.index if isinstance(version, PackedVersion) else None,
        epoch,
        [base],
    )


async def save_preview(
    site: OpenSite,
    candidate: Candidate,
    replaces: Version | None = None,
    seconds: int | None = None,
) -> str:
    """Stores a candidate's index, and returns its id. The caller then checks the ledger.

    With `seconds` it is kept that long. Without, it is kept while the ledger names it.
    """
    record, name = candidate.record, secrets.token_hex(32)
    made_of = record.model_dump(include={"kind", "build", "source"})
    origin = PreviewFacts(**made_of, **candidate.about._asdict())
    own = {"candidate": origin, "expires_at": seconds and timestamp(time.time() + seconds)}
    await _save_index(site, name, candidate, replaces, own)
    return name


def check_admitted(ledger: Ledger, epoch: int, bases: Collection[Base]) -> None:
    """Refuses a writer whose files a collector may have removed before its index was stored."""
    if not ledger.admits(epoch, bases):
        raise _overtaken()


@asynccontextmanager
async def unless_overtaken(site: OpenSite) -> AsyncIterator[None]:
    """Tells damage from the work of a collector, which a new try gets past."""
    try:
        yield
    except DamagedObject as error:
        seen, ledger = site.seen.ledger, await site.ledger()
        if (ledger.cutoff, ledger.expired) != (seen.cutoff, seen.expired):
            raise _overtaken() from error
        raise DamagedObject(f"{error}. `sitegate publish --fresh` stores the site anew") from error


def check_quality(report: QualityReport | None) -> None:
    if report and not report.can_publish:
        raise Blocked(report)


def check_sequence(provenance: Provenance, highest: int | None) -> None:
    if provenance.sequence is not None and provenance.sequence < (highest or 0):
        message = f"Build {provenance.sequence} is too late: {highest} has been published"
        raise PublishError(Problem.SUPERSEDED, message)


async def check_layout(site: OpenSite, files: Collection[ArtifactFile]) -> None:
    """Refuses files that a Worker could not serve, if one serves the store."""
    if excess_for_worker(files) and await site.records.layout() == "worker":
        check_fits_worker(files)


async def _highest_sequence(site: OpenSite) -> int | None:
    """Numbers never fall, so the latest version that has one has the highest."""
    if (live := await site.live()) and (number := (await live.provenance()).sequence) is not None:
        return number
    async with aclosing(site.versions(site.seen, site.seen.revision, _VERSIONS_AT_ONCE)) as batches:
        async for versions in batches:
            for provenance in await for_each(versions, Version.provenance):
                if provenance.sequence is not None:
                    return provenance.sequence
    return None


async def _drops_home_page(site: OpenSite, files: Sequence[ArtifactFile]) -> bool:
    paths = {file.path for file in files}
    if HOME_PAGE in paths or not (live := await site.live()):
        return False
    rules = await site.packs.bodies([file for file in files if file.path in RULE_FILES])
    if (wanted := await home_pages(rules)) is None or not paths.isdisjoint(wanted):
        return False
    with suppress(DamagedObject):  # It must be possible to replace a damaged version.
        return await live.has_home_page()
    return False


def _site_record(site: OpenSite, candidate: Candidate) -> SiteRecord:
    now, live, about = timestamp(site.clock()), site.seen.live, candidate.about
    about = about._replace(title=about.title and cut_to_units(about.title, MAX_TITLE))
    return SiteRecord(
        v=1,
        **site.address._asdict(),
        **{name: value for name, value in about._asdict().items() if value is not None},
        digest=candidate.digest,
        revision=site.seen.revision + 1,
        files=len(candidate.files),
        bytes=sum(file.size for file in candidate.files),
        created_at=live.created_at if live else now,
        updated_at=now,
    )


async def _save_version(site: OpenSite, head: Head, candidate: Candidate) -> None:
    """Stores the records that a head leads to, and makes sure that a collector respects them."""
    provenance = (candidate.record.provenance or Provenance()).signed(site.actor.author)
    key = VERSION(head.owner_digest, head.slug, head.operation.id, candidate.digest)
    own = {"revision": head.revision, "operation": head.operation.id}
    live, name = await site.live(), index_id(head)
    record, index = await together(
        site.records.create(key, candidate.recorded(provenance=provenance).record),
        _save_index(site, name, candidate, live, own),
    )
    if index:
        site.remember(PackedVersion(index.digest, record, head, site.packs, name, index))
    # These are read only now, so that whoever changes them afterwards finds the records above.
    ledger, layout = await together(site.ledger(), site.records.layout())
    check_admitted(ledger, candidate.epoch, candidate.bases)
    if layout == "worker":
        assert head.site
        check_fits_worker(head.site)
        check_fits_worker(candidate.files)
        # A private site is never written flat, even if its password and the layout have crossed.
        if candidate.index and not ledger.password:
            await write_flat(site.packs, candidate.digest, candidate.files)


async def _save_index(
    site: OpenSite, name: str, candidate: Candidate, replaces: Version | None, own: dict[str, Any]
) -> Index | None:
    if candidate.index is None:
        return None
    blank = dict.fromkeys(("revision", "operation", "expires_at", "candidate"))
    members = blank | own | await _succession(site, candidate, replaces)
    index = candidate.index.model_copy(update=members | {"epoch": site.seen.ledger.epoch})
    key = INDEX(*site.address, name)
    stored = await site.records.create(key, index)
    if stored is not index and stored.encode() != index.encode():
        raise BackendError(f"Storage failed to write {key}")
    return index


async def _succession(site: OpenSite, candidate: Candidate, old: Version | None) -> dict[str, Any]:
    """Returns the members of an index by which open tabs still get the assets that it replaced."""
    if old is None or isinstance(old, GoneVersion):
        return {"predecessors": [], "replaced": []}
    replaced = []
    # A note's attachment is named by its hash too, but is no bundler's chunk and may be private.
    if old.record.kind != "rendered":
        with suppress(DamagedObject):
            paths = {file.path for file in candidate.files}
            replaced = await in_thread(replaced_assets, await old.paths(), paths)
    now, earlier = time.time(), old.index.predecessors if isinstance(old, PackedVersion) else ()
    latest = Predecessor(site.seen.revision, old.digest, old.needs().index_id, now)
    recent = (each for each in earlier if now - each.replaced_at < OPEN_TAB_SECONDS)
    predecessors = [latest, *recent][:_MAX_PREDECESSORS]
    return {"predecessors": predecessors, "replaced": list(map(path_hash, replaced))}


def _overtaken() -> PublishError:
    message = "Files that this request relies on have expired: start again"
    return PublishError(Problem.UPLOAD_MISSING, message)
