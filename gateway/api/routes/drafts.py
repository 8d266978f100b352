"""Reading, saving, previewing and publishing a site's draft."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from gateway.api.bodies import DRAFT
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, Release, RequestModel, Success
from gateway.api.routes.versions import (
    Released,
    Urls,
    preview_of,
    preview_urls,
    released,
    request_for,
)
from gateway.errors import Problem, PublishError
from gateway.publishing.actions import drafts
from gateway.publishing.actions.drafts import Draft
from gateway.render.content import Content
from gateway.render.quality import QualityReport
from gateway.site.version import Json
from signer import Condition
from signer.grants import IDENTITY

routes = Routes()


class OfDraft(InSite):
    in_headers: ClassVar = {"ifMatch": "If-Match", "ifNoneMatch": "If-None-Match"}

    if_match: Annotated[str, Field(pattern=f"^{IDENTITY.pattern}$")] | None = Field(
        None, description="The `etag` that the draft must have, with its quotes"
    )


class OverDraft(OfDraft):
    if_none_match: Literal["*"] | None = Field(None, description="If there is no draft yet")

    def condition(self) -> Condition:
        if bool(self.if_match) == bool(self.if_none_match):
            message = "Send either If-Match with the draft's etag, or If-None-Match: *"
            raise PublishError(Problem.CONDITION_REQUIRED, message)
        return Condition(self.if_match)


class NewDraft(RequestModel):
    problems: ClassVar = {"draftContent": Problem.BAD_CONTENT}

    draft_content: Content


class DraftFound(Success):
    """The draft, as it was given."""

    draft_content: Json
    updated_at: str
    etag: str = Field(description="Also in the header `x-object-etag`")

    @classmethod
    def of(cls, draft: Draft) -> Self:
        record = draft.record
        return cls(draft_content=record.content, updated_at=record.updated_at, etag=draft.identity)

    def headers(self) -> dict[str, str]:
        return {"x-object-etag": self.etag}


class DraftPreview(Success):
    """What publishing the draft now would give."""

    quality_report: QualityReport
    preview: Json
    urls: Urls


@routes.add("GET", "/sites/{slug}/draft", scope="sites:read")
async def get_draft(call: Call[InSite, None]) -> DraftFound:
    """Read a site's draft, and the `etag` that saving another must name."""
    return DraftFound.of(await drafts.read_draft(call.site))


@routes.add("PUT", "/sites/{slug}/draft", scope="draft:write", limits=DRAFT)
async def save_draft(call: Call[OverDraft, NewDraft]) -> DraftFound:
    """Replace a site's draft, if it is still the one that was read. Visitors see no change."""
    content, condition = call.raw["draftContent"], call.params.condition()
    return DraftFound.of(await drafts.replace_draft(call.site, content, condition))


@routes.add("POST", "/sites/{slug}/draft/preview", scope="draft:write", only_adds=True)
async def preview_draft(call: Call[InSite, None]) -> DraftPreview:
    """Check the draft's quality, and get a link that shows it. Nothing goes live."""
    draft = await drafts.read_draft(call.site)
    candidate, snapshot = await drafts.build_draft(call.site, draft.record.content, "preview")
    assert candidate.report
    urls = await preview_urls(call, candidate)
    preview = preview_of(snapshot.json, urls)
    return DraftPreview(quality_report=candidate.report, preview=preview, urls=urls)


@routes.add("POST", "/sites/{slug}/draft/publish", scope="publish:write")
async def publish_draft(call: Call[OfDraft, Release]) -> Released:
    """Publish the draft: its document, or without one the live files with its snippets and styles.

    A repeat of the request publishes the draft as the first try found it.
    """
    request, label = request_for(call, "draft"), call.body.label
    receipt = await drafts.publish_draft(call.site, request, label, call.params.if_match)
    return await released(call, receipt)
