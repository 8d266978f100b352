"""Listing, reading and restoring versions, and making one with other snippets or styles."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call, builder_of
from gateway.api.endpoint import Routes
from gateway.api.models import Decorations, InSite, Release, Success
from gateway.api.routes.sites import LiveSite, Published
from gateway.concurrency import in_thread, together
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.content import set_decorations
from gateway.publishing.actions.restore import restore
from gateway.publishing.build.builder import Build, Builder
from gateway.publishing.commit.operations import HeadState, Receipt
from gateway.publishing.commit.snapshots import DECORATIONS, Json, decorations_in
from gateway.publishing.commit.versions import Action, Version
from gateway.render.content import preimage
from gateway.render.quality import QualityReport
from gateway.site.ledger import Ledger
from gateway.site.records import MAX_SAFE_INTEGER, Digest, Key8, Record, Slug, timestamp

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


class VersionSummary(Record):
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
    builder, before = builder_of(call), call.params.before
    state, ledger = await together(builder.site.state(), builder.site.ledger())
    start = before - 1 if before else state.revision
    versions, more = await builder.versions.page(state, start, call.params.limit)
    return VersionList(
        versions=[summary_of(call, version, state, ledger) for version in versions],
        next_before=versions[-1].number if more else None,
    )


@routes.add("GET", "/sites/{slug}/versions/{versionId}", scope="sites:read")
async def get_version(call: Call[InVersion, None]) -> VersionFound:
    """Read a version: its snapshot, the hashes that a patch must name, and a preview link."""
    builder = builder_of(call)
    state = await builder.site.state()
    named = await _named(call, builder, state)
    version, report, urls = await open_version(call, builder, named, state)
    preimages = await in_thread(_preimages, version.snapshot)
    return VersionFound(version=version, preimages=preimages, quality_report=report, urls=urls)


@routes.add("POST", "/sites/{slug}/versions/{versionId}/restore", scope="publish:write")
async def restore_version(call: Call[InVersion, Release]) -> Released:
    """Make a version live again, as a new revision. Nothing is uploaded, and the draft stays."""
    builder = builder_of(call)
    version = await _named(call, builder, await builder.site.state())
    request = action_on("restore", call.raw, version=version.id)
    receipt = await restore(builder, version, call.body.operation, request, call.body.label)
    return await released(call, builder, receipt)


@routes.add("PUT", "/sites/{slug}/content", scope="publish:write", limits=PUBLICATION)
async def set_content(call: Call[InSite, NewContent]) -> Released:
    """Replace the live site's list of snippets or of style classes. Its files and draft stay.

    This adds and removes them. To change one that exists, use the baseline patch.
    """
    if not (decorations := decorations_in(call.raw)):
        raise PublishError(Problem.BAD_REQUEST, "The request needs codeSnippets or styleClasses")
    builder, request = builder_of(call), action_on("content", call.raw)
    receipt = await set_decorations(
        builder, call.body.operation, request, decorations, call.body.label
    )
    return await released(call, builder, receipt)


async def _named(call: Call[InVersion, object], builder: Builder, state: HeadState) -> Version:
    if version := await builder.versions.find(state, call.params.version_id):
        return version
    raise PublishError(Problem.NOT_FOUND, f"The site has no version {call.params.version_id!r}")


def _preimages(snapshot: Json) -> dict[str, dict[str, str]]:
    return {
        member: {each["id"]: preimage(each) for each in snapshot.get(member, [])}
        for member in DECORATIONS
    }


def summary_of(
    call: Call[InSite, object], version: Version, state: HeadState, ledger: Ledger
) -> VersionSummary:
    site, record = version.site, version.record
    return VersionSummary(
        id=version.id,
        organization_id=call.service.options.organization_id,
        workspace_id=site.key8,
        site_id=site.slug,
        version_number=version.number,
        label=record.label,
        **version.provenance.model_dump(by_alias=False, exclude={"v"}),
        action=record.action,
        published_at=site.updated_at,
        active=version.number == state.revision,
        expired=ledger.has_expired(version.number),
        source_artifact=record.source,
        served_artifact=site.digest,
        files=site.files,
        bytes=site.bytes,
    )


async def open_version(
    call: Call[InSite, object], builder: Builder, version: Version, state: HeadState
) -> tuple[WholeVersion, QualityReport | None, Urls]:
    ledger = (await builder.site.ledger()).current(state.head, builder.site.clock())
    summary = summary_of(call, version, state, ledger)
    if summary.expired:
        return WholeVersion(**dict(summary), snapshot={}), None, urls_of(call, None)
    snapshot, report = await together(builder.snapshot_of(version), builder.report_of(version))
    shown = builder.may_show(version.record.kind, snapshot)
    artifact = version.index_id or version.site.digest if shown else None
    urls = urls_of(call, artifact, ledger.last_deletion)
    return WholeVersion(**dict(summary), snapshot=snapshot), report, urls


async def released(call: Call[InSite, object], builder: Builder, receipt: Receipt) -> Released:
    site = builder.site
    version, state, ledger = await together(
        builder.versions.of(receipt.head), site.state(), site.ledger()
    )
    assert version
    summary = summary_of(call, version, state, ledger)
    return Released(
        operation=receipt.head.operation,
        idempotent=receipt.idempotent,
        site=LiveSite.of(version.site, call.caller.origin),
        version=summary,
        quality_report=None if summary.expired else await builder.report_of(version),
    )


async def preview_urls(call: Call[InSite, object], builder: Builder, build: Build) -> Urls:
    site = builder.site
    # These are read first, so that a deletion from now on ends the link.
    state, ledger = await together(site.state(), site.ledger())
    artifact = await builder.keep_for_preview(build, call.service.options.preview_seconds)
    return urls_of(call, artifact, ledger.current(state.head, site.clock()).last_deletion)


def urls_of(call: Call[InSite, object], artifact: str | None, last_deletion: int = 0) -> Urls:
    """`artifact` is the id of an index, or the digest of a flat artifact."""
    links, options, origin = call.service.previews, call.service.options, call.caller.origin
    address, url, own_url, expiry = call.actor.namespace.address(call.params.slug), None, None, None
    if artifact:
        link = links.issue(artifact, options.preview_seconds, last_deletion)
        (url, own_url), expiry = links.urls(address, link, origin), timestamp(link.expires)
    return Urls(
        preview_url=url,
        own_preview_url=own_url,
        preview_expires_at=expiry,
        public_url=origin + address.path,
    )


def preview_of(snapshot: Json, urls: Urls) -> Json:
    """What an editor needs to draw the home page itself."""
    pages: list[Any] = (snapshot.get("document") or {}).get("pages", [])
    return {
        "preview": True,
        "url": urls.preview_url,
        "documentPage": next((page for page in pages if page["value"]["slug"] in ("", "/")), None),
        **{name: snapshot.get(name, []) for name in DECORATIONS},
        **{name: snapshot[name] for name in _SHOWN_IN_PREVIEW if name in snapshot},
    }


def action_on(route: str, body: object, **subjects: str) -> Json:
    """A request to be digested. It names its route, so that no id can stand for two actions."""
    return {"route": route, **subjects, "body": body}
