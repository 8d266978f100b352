"""Listing, reading and restoring versions, and making one with other snippets or styles."""

from contextlib import aclosing
from typing import Annotated, Any, ClassVar

from pydantic import Field

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import Decorations, InSite, Release, Success
from gateway.api.routes.sites import Published, address_book, published, report_of
from gateway.concurrency import for_each, in_thread, together
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.content import set_decorations
from gateway.publishing.actions.publish import restore
from gateway.publishing.commit import Candidate, check_admitted, save_preview
from gateway.publishing.operations import Receipt, Request
from gateway.render.content import preimage
from gateway.render.quality import QualityReport
from gateway.site.addresses import AddressBook, Addresses, preferring_own_origin
from gateway.site.records import MAX_SAFE_INTEGER, Digest, Key8, Record, Slug, timestamp
from gateway.site.version import DECORATIONS, Action, Json, VersionRecord, decorations_in
from gateway.versions.site import SiteState
from gateway.versions.version import GoneVersion, Version

_LINK_MARGIN_SECONDS = 60  # A preview is kept this much longer than its link works.
_SHOWN_IN_PREVIEW = ("theme", "navigation", "footerNavigation", "menus", "collections", "seo")

routes = Routes()


class PageOfVersions(InSite):
    limit: int = Field(20, ge=1, le=100, strict=False, description="The most versions to list")
    before: Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER, strict=False)] | None = Field(
        None, description="List only lower numbers than this"
    )


class InVersion(InSite):
    version_id: str = Field(min_length=1, max_length=200, description="A version's id or number")


class NewContent(Decorations, Release):
    problems: ClassVar = {**Decorations.problems, **Release.problems}


class VersionSummary(Addresses):
    """Its addresses are the site's, for as long as it is live."""

    id: str
    organization_id: str
    workspace_id: Key8
    site_id: Slug
    version_number: int = Field(description="The revision that it was published as")
    label: str | None
    commit: str | None
    published_by: str | None = Field(description="The label of the token that published it")
    sequence: int | None
    project: Digest | None
    action: Action
    published_at: str
    active: bool
    expired: bool = Field(description="If true, it can be neither restored nor previewed")
    damaged: bool = Field(description="Its index is lost, so it cannot be restored either")
    restores: int | None = Field(description="The version that this rollback brought back")
    source_digest: str = Field(description="Of the build or the notes that it was made from")
    source_artifact: Digest = Field(description="Its files without snippets or styles")
    served_artifact: Digest
    files: int
    bytes: int


class WholeVersion(VersionSummary):
    snapshot: Json = Field(description="The content that it was made from, as that was given")


class Urls(Record):
    preview_url: str | None = Field(
        description="Null if it has expired, or the token may not publish it"
    )
    own_preview_url: str | None = Field(
        description="The same at the root of an origin of its own, if it can have one"
    )
    working_preview_url: str | None = Field(description="The one of the two to give out")
    preview_expires_at: str | None
    public_url: str


class Released(Published):
    """The receipt of a publication, and the version that it made."""

    version: VersionSummary
    quality_report: QualityReport | None = Field(description="Null if no checks were made")


class VersionList(Success):
    """Newest first. A deletion has a revision, but is no version."""

    versions: list[VersionSummary]
    next_before: int | None = Field(description="The `before` of the next page, if there is one")


class VersionFound(Success):
    """A version, with a link that shows it."""

    version: WholeVersion
    preimages: dict[str, dict[str, Digest]] = Field(
        description="For `codeSnippets` and `styleClasses`, each object's hash by its id"
    )
    quality_report: QualityReport | None = Field(description="Null if no checks were made")
    urls: Urls


@routes.add("GET", "/sites/{slug}/versions", scope="sites:read")
async def list_versions(call: Call[PageOfVersions, None]) -> VersionList:
    """List a site's versions, also after it has been deleted."""
    seen, limit, before = call.site.seen, call.params.limit, call.params.before
    start = before - 1 if before else seen.revision
    async with aclosing(call.site.versions(seen, start, limit + 1)) as batches:
        versions, book = await together(anext(batches), address_book(call))
    return VersionList(
        versions=await for_each(versions[:limit], lambda each: _summary(call, each, seen, book)),
        next_before=versions[limit - 1].number if versions[limit:] else None,
    )


@routes.add("GET", "/sites/{slug}/versions/{versionId}", scope="sites:read")
async def get_version(call: Call[InVersion, None]) -> VersionFound:
    """Read a version: its snapshot, the hashes that a patch must name, and a preview link."""
    named = await call.site.find(call.site.seen, call.params.version_id)
    version, report, urls = await show_version(call, named, call.site.seen)
    preimages = await in_thread(_preimages, version.snapshot)
    return VersionFound(version=version, preimages=preimages, quality_report=report, urls=urls)


@routes.add("POST", "/sites/{slug}/versions/{versionId}/restore", scope="publish:write")
async def restore_version(call: Call[InVersion, Release]) -> Released:
    """Make a version live again, as a new revision. Nothing is uploaded, and the draft stays."""
    version = await call.site.find(call.site.seen, call.params.version_id)
    request = request_for(call, "restore", version=version.id)
    return await released(call, await restore(call.site, version, request, call.body.label))


@routes.add("POST", "/sites/{slug}/rollback", scope="publish:write")
async def rollback_site(call: Call[InSite, Release]) -> Released:
    """Restore the newest earlier version that differs from what is live, as a new revision.

    Another rollback goes further back. The reply's `version.restores` says which one it was.
    """
    request = request_for(call, "rollback")
    return await released(call, await restore(call.site, None, request, call.body.label))


@routes.add("PUT", "/sites/{slug}/content", scope="publish:write", limits=PUBLICATION)
async def set_content(call: Call[InSite, NewContent]) -> Released:
    """Replace the live site's list of snippets or of style classes. Its files and draft stay.

    This adds and removes them. To change one that exists, use the baseline patch.
    """
    if not (decorations := decorations_in(call.raw)):
        raise PublishError(Problem.BAD_REQUEST, "The request needs codeSnippets or styleClasses")
    request = request_for(call, "content")
    receipt = await set_decorations(call.site, request, decorations, call.body.label)
    return await released(call, receipt)


def _preimages(snapshot: Json) -> dict[str, dict[str, str]]:
    return {
        member: {each["id"]: preimage(each) for each in snapshot.get(member, [])}
        for member in DECORATIONS
    }


async def _summary(
    call: Call[InSite, object], version: Version, state: SiteState, book: AddressBook
) -> VersionSummary:
    site, record, provenance = version.site, version.record, await version.provenance()
    has_expired = state.has_expired(version.number)
    return VersionSummary(
        **dict(book.of_site(call.site.address, record)),
        id=version.id,
        organization_id=call.service.organization_id,
        workspace_id=site.key8,
        site_id=site.slug,
        version_number=version.number,
        label=record.label,
        **provenance.model_dump(by_alias=False, exclude={"v", "token_id"}),
        action=record.action,
        published_at=site.updated_at,
        active=version.number == state.revision,
        expired=has_expired,
        damaged=isinstance(version, GoneVersion) and not has_expired,
        restores=record.restores,
        source_digest=site.source_digest,
        source_artifact=record.source,
        served_artifact=site.digest,
        files=site.files,
        bytes=site.bytes,
    )


async def show_version(
    call: Call[InSite, object], version: Version, state: SiteState
) -> tuple[WholeVersion, QualityReport | None, Urls]:
    summary = await _summary(call, version, state, await address_book(call))
    if isinstance(version, GoneVersion):
        return WholeVersion(**dict(summary), snapshot={}), None, await _urls(call, version.record)
    snapshot, report = await together(version.content("snapshot"), report_of(version))
    is_shown = call.actor.may_show(version.record.kind, snapshot)
    artifact = version.needs().index_id or version.digest if is_shown else None
    urls = await _urls(call, version.record, artifact, state)
    return WholeVersion(**dict(summary), snapshot=snapshot), report, urls


async def released(call: Call[InSite, object], receipt: Receipt) -> Released:
    state, book = await together(call.site.state(), address_book(call))
    version = await call.site.open(receipt.head, state)
    summary, report = await together(_summary(call, version, state, book), report_of(version))
    receipted = {name: value for name, value in published(call, receipt) if name != "details"}
    return Released(**receipted, version=summary, quality_report=report)


async def preview_urls(call: Call[InSite, object], candidate: Candidate) -> Urls:
    """Keeps a candidate for as long as a link to it works, and returns that link."""
    site, seconds = call.site, call.service.preview_seconds + _LINK_MARGIN_SECONDS
    index_id = await save_preview(site, candidate, seconds=seconds)
    # A preview has no commit at which to check the token again, yet its link will outlast it.
    ledger, _ = await together(site.ledger(), site.namespace.check_rights())
    check_admitted(ledger, candidate.epoch, candidate.bases)
    return await _urls(call, candidate.record, index_id, site.seen)


async def _urls(
    call: Call[InSite, object],
    record: VersionRecord,
    artifact: str | None = None,
    state: SiteState | None = None,
) -> Urls:
    """Returns a link to an index or a flat artifact, which any deletion after `state` ends."""
    links, origin, site = call.service.previews, call.caller.origin, call.site
    shown = expiry = None
    if artifact and state:
        deletion = max(state.ledger.last_deletion, await site.last_deletion(state.head))
        link = links.issue(artifact, call.service.preview_seconds, deletion)
        shown = preferring_own_origin(links.urls(site.address, link, origin), record.link_base)
        expiry = timestamp(link.expires)
    return Urls(
        preview_url=shown.url if shown else None,
        own_preview_url=shown.own_url if shown else None,
        working_preview_url=shown.working_url if shown else None,
        preview_expires_at=expiry,
        public_url=origin + site.address.path,
    )


def preview_of(snapshot: Json, urls: Urls) -> Json:
    """Returns what an editor needs to draw the home page itself."""
    pages: list[Any] = (snapshot.get("document") or {}).get("pages", [])
    return {
        "preview": True,
        "url": urls.preview_url,
        "documentPage": next((page for page in pages if page["value"]["slug"] in ("", "/")), None),
        **{name: snapshot.get(name, []) for name in DECORATIONS},
        **{name: snapshot.get(name) for name in _SHOWN_IN_PREVIEW},
    }


def action_on(route: str, body: object, **subjects: str) -> Json:
    """Returns a request to be digested. It names its route, so no id can stand for two actions."""
    return {"route": route, **subjects, "body": body}


def request_for(call: Call[InSite, Release], route: str, **subjects: str) -> Request:
    return Request(call.body.operation, action_on(route, call.raw, **subjects))
