"""Reading, publishing and deleting sites."""

from gateway.api import replies
from gateway.api.call import Call
from gateway.api.requests import Delete, InSite, Lookup, Publish, RequestModel
from gateway.concurrency import for_each, in_thread
from gateway.publishing.actions.publish import Prebuilt, Vault, publish
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import Site
from gateway.publishing.namespace import MAX_SLUGS


def site_of(call: Call[InSite, object]) -> Site:
    return Site(call.actor.namespace, call.params.slug, quota=call.quota)


def builder_of(call: Call[InSite, object]) -> Builder:
    return Builder(site_of(call), call.actor.holder, call.service.renders)


async def list_sites(call: Call[RequestModel, None]) -> replies.Sites:
    """List the token's live sites."""
    namespace, found = call.actor.namespace, []

    async def look(slug: str) -> None:
        if live := (await Site(namespace, slug).state()).live:
            site = replies.LiveSite.of(live, call.caller.origin)
            summary = site.model_dump(include=set(replies.SiteSummary.model_fields))
            found.append(replies.SiteSummary(**summary))

    await for_each(await namespace.slugs(), look)
    found.sort(key=lambda site: site.slug)
    return replies.Sites(sites=found[:MAX_SLUGS], truncated=len(found) > MAX_SLUGS)


async def get_site(call: Call[Lookup, None]) -> replies.Reply:
    """Read a site's revision, which a publication or deletion must name. A 404 has one too.

    With `operation`, learn whether that operation committed. Nothing is changed.
    """
    site = site_of(call)
    if call.params.operation:
        return await _reconcile(site, call.params.operation, call.caller.origin)
    state = await site.state()
    if state.live:
        return replies.Live(site=replies.LiveSite.of(state.live, call.caller.origin))
    error = replies.Error(code="NOT_FOUND", message="No site is live at this slug", retryable=False)
    return replies.Absent(error=error, revision=state.revision, deleted=state.head is not None)


async def publish_site(call: Call[InSite, Publish]) -> replies.Reply:
    """Publish Markdown `files`, or an uploaded `vault` or `artifact`, in place of the whole site.

    `operation` has a new lowercase UUID, and the revision that was read first. If the outcome is
    unclear, repeat the exact request: it commits at most once.
    """
    body = call.body
    files: Prebuilt | Vault
    if body.artifact:
        call.actor.require_trust()
        files = Prebuilt(body.artifact, body.title)
    else:
        inline = await in_thread(body.inline_files)
        files = Vault(body.vault, inline, body.uploads(), body.options(), call.caller.origin)
    receipt = await publish(builder_of(call), body.operation, call.raw, files, body.keep_assets)
    return replies.receipt_of(receipt.head, call.caller.origin, receipt.idempotent, receipt.created)


async def delete_site(call: Call[InSite, Delete]) -> replies.Reply:
    """Take a site down. Its slug stays reserved, and its revision goes on counting."""
    receipt = await site_of(call).delete(call.body.operation, call.raw)
    return replies.receipt_of(receipt.head, call.caller.origin, receipt.idempotent)


async def _reconcile(site: Site, operation_id: str, origin: str) -> replies.Reply:
    resolution = await site.reconcile(operation_id)
    if resolution is None:
        return replies.Unknown(
            operation=replies.UnknownOperation(id=operation_id, status="unknown")
        )
    if resolution.result:
        return replies.receipt_of(resolution.result, origin, idempotent=True)
    assert resolution.status != "committed"
    intent = resolution.intent
    operation = replies.UncommittedOperation(
        **dict(intent.operation),
        kind=intent.kind,
        request_digest=intent.request_digest,
        status=resolution.status,
    )
    return replies.Uncommitted(operation=operation, current_revision=resolution.state.revision)
