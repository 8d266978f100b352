"""Listing, reading and restoring versions, and making one with other snippets or styles."""

from typing import Annotated, ClassVar

from pydantic import Field

from gateway.api.call import Call
from gateway.api.replies import Success
from gateway.api.requests import Decorations, InSite, Release
from gateway.api.sites import builder_of
from gateway.api.views import (
    Released,
    Urls,
    VersionSummary,
    WholeVersion,
    action_on,
    open_version,
    released,
    summary_of,
)
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.content import set_decorations
from gateway.publishing.actions.restore import restore
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import HeadState
from gateway.publishing.commit.snapshots import DECORATIONS, Json, decorations_in
from gateway.publishing.commit.versions import Version
from gateway.render.content import preimage
from gateway.render.quality import QualityReport
from gateway.site.records import MAX_SAFE_INTEGER, Digest


class PageOfVersions(InSite):
    limit: int = Field(20, ge=1, le=100, strict=False, description="The most versions to list")
    before: Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER, strict=False)] | None = Field(
        None, description="List only lower numbers than this"
    )


class InVersion(InSite):
    version_id: str = Field(min_length=1, max_length=200, description="A version's id or number")


class NewContent(Decorations, Release):
    problems: ClassVar = {**Decorations.problems, **Release.problems}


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


async def list_versions(call: Call[PageOfVersions, None]) -> VersionList:
    """List a site's versions, also after it has been deleted."""
    builder, before = builder_of(call), call.params.before
    state = await builder.site.state()
    start = before - 1 if before else state.revision
    versions, more = await builder.versions.page(state, start, call.params.limit)
    return VersionList(
        versions=[summary_of(call, version, state) for version in versions],
        next_before=versions[-1].number if more else None,
    )


async def get_version(call: Call[InVersion, None]) -> VersionFound:
    """Read a version: its snapshot, the hashes that a patch must name, and a preview link."""
    builder = builder_of(call)
    state = await builder.site.state()
    named = await _named(call, builder, state)
    version, report, urls = await open_version(call, builder, named, state)
    preimages = await in_thread(_preimages, version.snapshot)
    return VersionFound(version=version, preimages=preimages, quality_report=report, urls=urls)


async def restore_version(call: Call[InVersion, Release]) -> Released:
    """Make a version live again, as a new revision. Nothing is uploaded, and the draft stays."""
    builder = builder_of(call)
    version = await _named(call, builder, await builder.site.state())
    request = action_on("restore", call.raw, version=version.id)
    receipt = await restore(builder, version, call.body.operation, request, call.body.label)
    return await released(call, builder, receipt)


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
