"""Reading, publishing and deleting sites."""

from functools import partial

from gateway.api import replies
from gateway.api.call import Call
from gateway.api.requests import Closed, Delete, InSite, Lookup, Publish
from gateway.fan_out import for_each
from gateway.publishing.build import Builder
from gateway.publishing.concurrency import off_loop
from gateway.publishing.errors import Problem, PublishError
from gateway.publishing.manifests import Manifests
from gateway.publishing.namespace import MAX_SLUGS
from gateway.publishing.operations import Site
from gateway.publishing.prebuilt import prebuilt
from gateway.publishing.rendering import render
from gateway.publishing.sources import Source
from gateway.publishing.vaults import stored_vault, uploaded_file

# What one `files` request may grow into, which is also the most that the Worker serves.
MAX_EMITTED_FILES = 3500
MAX_EMITTED_BYTES = 256 * 2**20


def site_of(call: Call[InSite, object]) -> Site:
    return Site(call.actor.namespace, call.params.slug, quota=call.quota)


def builder_of(call: Call[InSite, object]) -> Builder:
    return Builder(
        site_of(call), call.actor.trusted, call.service.renders, holder=call.actor.holder
    )


async def list_sites(call: Call[Closed, None]) -> replies.Sites:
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
    if call.body.artifact:
        call.actor.require_trust()
    builder = builder_of(call)
    source = partial(_source, call, builder.site)
    receipt = await builder.publish(call.body.operation, call.raw, source, call.body.keep_assets)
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


async def _source(call: Call[InSite, Publish], site: Site) -> Source:
    request = call.body
    if request.artifact:
        artifact = await Manifests(site.namespace, "prebuilt").load(request.artifact)
        return prebuilt(artifact, request.title)
    async with call.service.renders.turn(call.actor.holder):
        await call.quota.spend("publishes")
        if request.vault:
            files = await stored_vault(site.namespace, request.vault)
        else:
            files = await off_loop(request.inline_files)
            files += [
                await uploaded_file(site.namespace, *each) for each in request.uploads().items()
            ]
        source = await render(files, request.options(), site.address.path, call.caller.origin)
    artifact = source.artifact
    if request.files and (
        len(artifact.files) > MAX_EMITTED_FILES or artifact.size > MAX_EMITTED_BYTES
    ):
        largest = max(artifact.files, key=lambda file: file.size).path
        raise PublishError(
            Problem.SITE_TOO_LARGE,
            f"`files` may render to {MAX_EMITTED_FILES:,} files and {MAX_EMITTED_BYTES // 2**20} "
            f"MiB, and the largest here is {largest!r}: send a vault's manifest instead",
        )
    await call.quota.spend("emitted_bytes", artifact.size)
    return source
