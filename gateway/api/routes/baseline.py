"""The baseline patch. Its contract calls a namespace a workspace, and a slug a site's id."""

from functools import partial
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Contract, Routes
from gateway.api.models import InSite, Reply, RequestModel
from gateway.api.routes.sites import own_url_of
from gateway.api.routes.versions import (
    Urls,
    WholeVersion,
    action_on,
    preview_of,
    preview_urls,
    show_version,
)
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.content import Patch, Replacement, build_patch, commit_patch
from gateway.publishing.actions.drafts import find_draft
from gateway.render.content import Id, Snippet, StyleClass
from gateway.render.quality import QualityReport
from gateway.site.records import Digest, Key8, Record, Slug
from gateway.site.version import SNIPPETS, STYLE_CLASSES, Json, Label
from gateway.versions.site import SiteState
from gateway.versions.version import Version

MAX_PATCHES = 20
CONTRACT = Contract(
    problems={
        Problem.BAD_REQUEST: Problem.INVALID_PATCH_REQUEST,
        Problem.BAD_CONTENT: Problem.INVALID_PATCH,
        Problem.BAD_SLUG: Problem.SITE_NOT_FOUND,
        Problem.FORBIDDEN: Problem.PERMISSION_DENIED,
        Problem.MARKDOWN_ONLY: Problem.PERMISSION_DENIED,
        Problem.OPERATION_ID_REUSED: Problem.IDEMPOTENCY_CONFLICT,
        Problem.REVISION_CONFLICT: Problem.CONCURRENT_PUBLISH,
        Problem.QUALITY_ERRORS: Problem.PUBLISH_BLOCKED,
    },
    slug_member="siteId",
)

_ARRAYS = {"snippetPatches": SNIPPETS, "styleClassPatches": STYLE_CLASSES}
_NOT_IN_PREVIEW = {"organization_id", "workspace_id", "brief", "draft_content", "created_at"}

_Key = Annotated[str, Field(min_length=8, max_length=200)]

routes = Routes()


class NewSnippet(Snippet, extra="forbid"):
    pass


class NewStyleClass(StyleClass, extra="forbid"):
    pass


class _ObjectPatch(RequestModel):
    id: Id
    expected_sha256: Digest = Field(description="The object's preimage hash in the live version")


class SnippetPatch(_ObjectPatch):
    replacement: NewSnippet


class StyleClassPatch(_ObjectPatch):
    replacement: NewStyleClass


class ProposedPatch(RequestModel):
    """Has at least one patch."""

    site_id: Id | None = Field(None, description="The slug")
    organization_id: Id = Field(description="As any version gives it")
    workspace_id: Id = Field(description="The namespace's `key8`, as any version gives it")
    expected_version_id: Id = Field(description="The live version")
    idempotency_key: _Key | None = None
    label: Label | None = Field(None, description="For the list of versions")
    snippet_patches: list[SnippetPatch] = Field([], max_length=MAX_PATCHES)
    style_class_patches: list[StyleClassPatch] = Field([], max_length=MAX_PATCHES)

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.snippet_patches or self.style_class_patches):
            raise ValueError("needs at least one of snippetPatches and styleClassPatches")
        return self


class KeyedPatch(ProposedPatch):
    """Has at least one patch."""

    idempotency_key: _Key = Field(description="New for each change, and the same for its retries")


class PatchPreview(Reply):
    """What the patch would give. With an error in the report, it would be refused."""

    base_version_id: str
    quality_report: QualityReport
    preview: Json
    urls: Urls


class PatchedSite(Record):
    id: Slug
    organization_id: str
    workspace_id: Key8
    slug: Slug
    name: str
    status: Literal["published", "deleted"]
    brief: None = None
    draft_content: Json | None
    current_version_id: str | None
    draft_preview_token: None = Field(None, description="A draft gets a link only on request")
    created_at: str
    updated_at: str


class PatchedVersion(WholeVersion):
    preview_token: None = Field(None, description="The expiring links in `urls` take its place")


class Patched(Reply):
    """The version that the patch made, and the site as it is now."""

    site: PatchedSite
    version: PatchedVersion
    quality_report: QualityReport | None = Field(description="Null once the version is gone")
    urls: Urls
    preview: Json
    idempotent: bool = Field(description="The commit was an earlier request's")


_route = partial(routes.add, "POST", scope="publish:write", limits=PUBLICATION, contract=CONTRACT)


@_route("/sites/{slug}/published-baseline/preview", only_adds=True)
async def preview_baseline_patch(call: Call[InSite, ProposedPatch]) -> PatchPreview:
    """Check a patch, and get a link that shows its result. The live site and the draft stay."""
    candidate, snapshot = await build_patch(call.site, _patch_in(call), "preview")
    base, urls = await call.site.live(), await preview_urls(call, candidate)
    assert base
    assert candidate.report
    _, preview = await _site_and_preview(call, call.site.seen, base, snapshot.json, urls)
    return PatchPreview(
        base_version_id=base.id, quality_report=candidate.report, preview=preview, urls=urls
    )


@_route("/sites/{slug}/published-baseline/patch")
async def patch_baseline(call: Call[InSite, KeyedPatch]) -> Patched:
    """Publish the live version with some snippets or style classes replaced. The draft stays.

    This changes the live site: read the version for its preimage hashes, preview the patch, and
    have it confirmed first. If the outcome is unclear, repeat the exact request.
    """
    request = action_on("patch", call.raw | {"siteId": call.params.slug}, actor=call.actor.digest)
    key, running = call.body.idempotency_key, call.service.patches
    receipt = await commit_patch(call.site, _patch_in(call), key, request, running)
    state = await call.site.state()
    made = await call.site.open(receipt.head, state)
    version, report, urls = await show_version(call, made, state)
    site, preview = await _site_and_preview(call, state, made, version.snapshot, urls)
    return Patched(
        site=site,
        version=PatchedVersion(**dict(version)),
        quality_report=report,
        urls=urls,
        preview=preview,
        idempotent=receipt.idempotent,
    )


def _patch_in(call: Call[InSite, ProposedPatch]) -> Patch:
    body = call.body
    if body.site_id not in (None, call.params.slug):
        raise PublishError(Problem.SITE_IDENTITY_MISMATCH, "siteId is not the slug in the path")
    scope = (call.service.organization_id, call.actor.namespace.key8)
    if (body.organization_id, body.workspace_id) != scope:
        message = "The token is of the organization {!r} and the workspace {!r}".format(*scope)
        raise PublishError(Problem.SITE_NOT_FOUND, message)
    replacements = {
        member: [
            Replacement(each["id"], each["expectedSha256"], each["replacement"])
            for each in call.raw.get(array, [])
        ]
        for array, member in _ARRAYS.items()
    }
    return Patch(body.expected_version_id, replacements, body.label)


async def _site_and_preview(
    call: Call[InSite, object], state: SiteState, made: Version, snapshot: Json, urls: Urls
) -> tuple[PatchedSite, Json]:
    """Returns the site as it is now, and a preview. A version that is gone has no snapshot."""
    live = await call.site.open(state.head) if state.head and state.live else None
    draft = await find_draft(call.site) if "sites:read" in call.actor.scopes else None
    facts, url = (live or made).site, await own_url_of(call) or urls.public_url
    site = PatchedSite(
        **facts.model_dump(include={"slug", "created_at", "updated_at"}),
        id=facts.slug,
        organization_id=call.service.organization_id,
        workspace_id=facts.key8,
        name=facts.title or facts.slug,
        status="published" if live else "deleted",
        draft_content=draft.record.content if draft else None,
        current_version_id=live.id if live else None,
    )
    drawn, is_public = preview_of(snapshot, urls), live is not None and not state.ledger.password
    return site, (drawn if snapshot else dict.fromkeys(drawn) | {"preview": True}) | {
        "site": site.model_dump(exclude=_NOT_IN_PREVIEW),
        "canonicalUrl": url,
        "hostname": urlsplit(url).hostname,
        # Sitegate hides no document from search engines. A build or a vault has its own say.
        "indexable": is_public and (True if snapshot.get("document") else None),
    }
