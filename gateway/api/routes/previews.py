"""Publishing, listing, promoting and ending the named previews of a site."""

from typing import Annotated

from pydantic import Field

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import AllowNoIndex, InSite, Release, Success
from gateway.api.routes.versions import Released, released, request_for
from gateway.api.submissions import NewFiles, submission_in
from gateway.errors import Problem, PublishError
from gateway.publishing.actions import publish
from gateway.publishing.commit import Guards
from gateway.render.quality import QualityReport
from gateway.site.addresses import Addresses, preferring_own_origin
from gateway.site.ledger import Preview, PreviewName
from gateway.site.records import Digest

_Reviewed = Annotated[
    Digest | None,
    Field(description="The `id` that was reviewed. It is refused if the preview has another"),
]

routes = Routes()


class InPreview(InSite):
    name: PreviewName = Field(description="The preview's name, such as pr-12")


class InReviewedPreview(InPreview):
    preview_id: _Reviewed = None


class Promotion(Release):
    preview_id: _Reviewed = None
    allow_no_index: AllowNoIndex = False


class PreviewSummary(Addresses):
    name: str
    id: Digest = Field(description="It changes whenever the name is published again")
    label: str | None
    commit: str | None
    published_by: str | None = Field(description="The label of the token that published it")
    sequence: int | None
    files: int
    bytes: int
    updated_at: str
    expires_at: str


class PreviewPublished(Success):
    """The preview is stored, and the live site is as it was."""

    preview: PreviewSummary
    quality_report: QualityReport | None = Field(description="Null if no checks were made")


class PreviewList(Success):
    """The latest comes first."""

    previews: list[PreviewSummary]


class PreviewEnded(Success):
    """Its address no longer shows it."""

    ended: str


@routes.add("GET", "/sites/{slug}/previews", scope="sites:read")
async def list_previews(call: Call[InSite, None]) -> PreviewList:
    """List a site's previews, with their addresses."""
    found = (await call.site.current_ledger()).previews
    summaries = (_summary(call, name, preview) for name, preview in found.items())
    return PreviewList(previews=sorted(summaries, key=lambda each: each.updated_at, reverse=True))


@routes.add("PUT", "/sites/{slug}/previews/{name}", scope="preview:write", limits=PUBLICATION)
async def publish_preview(call: Call[InPreview, NewFiles]) -> PreviewPublished:
    """Show Markdown `files`, or an uploaded `vault` or `artifact`, at an address that cannot be
    guessed, for 30 days. The live site is left alone. The same name again keeps its address.
    """
    actor, name = call.actor, call.params.name
    submission = await submission_in(call, is_preview=True)
    # A token that cannot publish must not be able to use up the slugs of those that can.
    if not (
        actor.may_publish or actor.site or await actor.namespace.has_reserved(call.params.slug)
    ):
        message = "The site does not exist: publish it first, or use a token for just that site"
        raise PublishError(Problem.NOT_FOUND, message)
    dns_label = call.service.previews.new_label(call.site.address)
    preview, report = await publish.publish_preview(call.site, name, submission, dns_label)
    return PreviewPublished(preview=_summary(call, name, preview), quality_report=report)


@routes.add("POST", "/sites/{slug}/previews/{name}/promote", scope="publish:write")
async def promote_preview(call: Call[InPreview, Promotion]) -> Released:
    """Make exactly a preview's bytes live, as a new revision. Nothing is uploaded."""
    name, body = call.params.name, call.body
    request = request_for(call, "promote", preview=name)
    guards = Guards(keep_home_page=not body.allow_no_index)
    receipt = await publish.promote(call.site, name, request, body.label, body.preview_id, guards)
    return await released(call, receipt)


@routes.add("DELETE", "/sites/{slug}/previews/{name}", scope="preview:write")
async def end_preview(call: Call[InReviewedPreview, None]) -> PreviewEnded:
    """End a preview before its time."""
    await publish.end_preview(call.site, call.params.name, call.params.preview_id)
    return PreviewEnded(ended=call.params.name)


def _summary(call: Call[InSite, object], name: str, preview: Preview) -> PreviewSummary:
    urls = call.service.previews.urls(call.site.address, preview.dns_label, call.caller.origin)
    return PreviewSummary(
        **dict(preferring_own_origin(urls, preview.link_base)),
        name=name,
        id=preview.index_id,
        label=preview.label,
        commit=preview.provenance.commit,
        published_by=preview.provenance.published_by,
        sequence=preview.provenance.sequence,
        files=preview.files,
        bytes=preview.bytes,
        updated_at=preview.updated_at,
        expires_at=preview.expires_at,
    )
