"""Named previews: builds that are stored and shown, but are not live.

A preview is an index that the site's ledger names. The index is stored first, and the
compare-and-swap of the ledger that names it also checks that the collector has left its files.
"""

import asyncio
import secrets
from collections.abc import Sequence

from gateway.errors import Problem, PublishError
from gateway.publishing.actions.publish import Prebuilt, Vault, build_site
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.snapshots import Json, decorations_in
from gateway.render.quality import QualityReport
from gateway.site.ledger import MAX_PREVIEWS, PREVIEW_SECONDS, Ledger, Preview, Provenance
from gateway.site.records import timestamp


async def publish_preview(
    builder: Builder,
    name: str,
    request: Json,
    files: Prebuilt | Vault,
    keep_assets: Sequence[str] = (),
    label: str | None = None,
    provenance: Provenance | None = None,
) -> tuple[Preview, QualityReport | None]:
    """A name that is in use keeps its address. Repeating the request does no harm."""
    site, provenance = builder.site, provenance or Provenance()
    decorations = await builder.check_content(decorations_in(request))
    state, ledger = await asyncio.gather(site.state(), site.ledger())
    _check_room(ledger.current(state.head, site.clock()), name, provenance)
    await site.spend("previews")
    await site.namespace.reserve(site.address.slug)
    build = await build_site(builder, state, decorations, files, keep_assets, preview=True)
    index_id = await builder.save_preview(build)
    new = Preview(
        index_id=index_id,
        dns_label=secrets.token_hex(16),
        revision=state.revision,
        updated_at=timestamp(now := site.clock()),
        expires_at=timestamp(now + PREVIEW_SECONDS),
        files=len(build.served.files),
        bytes=build.served.size,
        label=label,
        provenance=provenance,
    )

    def with_preview(ledger: Ledger) -> Ledger:
        ledger = ledger.current(state.head, now)
        if ledger.keeps(index_id):
            return ledger  # The reply to the last write was lost.
        if state.revision < ledger.last_deletion:
            raise PublishError(Problem.REVISION_CONFLICT, "The site has been deleted meanwhile")
        builder.check_admitted(ledger)
        _check_room(ledger, name, provenance)
        own = new.model_copy(update={"dns_label": ledger.previews.get(name, new).dns_label})
        return ledger.model_copy(update={"previews": {**ledger.previews, name: own}})

    return (await site.change_ledger(with_preview)).previews[name], build.report


async def list_previews(site: Site) -> dict[str, Preview]:
    state, ledger = await asyncio.gather(site.state(), site.ledger())
    return dict(ledger.current(state.head, site.clock()).previews)


async def find_preview(site: Site, name: str) -> Preview:
    if preview := (await list_previews(site)).get(name):
        return preview
    raise PublishError(Problem.NOT_FOUND, f"The site has no preview {name!r}, or it has ended")


async def end_preview(site: Site, name: str) -> None:
    """The next collection returns its space."""
    await find_preview(site, name)

    def without_preview(ledger: Ledger) -> Ledger:
        others = {each: preview for each, preview in ledger.previews.items() if each != name}
        return ledger.model_copy(update={"previews": others})

    await site.change_ledger(without_preview)


def _check_room(ledger: Ledger, name: str, provenance: Provenance) -> None:
    if earlier := ledger.previews.get(name):
        provenance.check_follows(earlier.provenance)
    elif len(ledger.previews) >= MAX_PREVIEWS:
        message = f"A site has up to {MAX_PREVIEWS} previews: end one, or reuse its name"
        raise PublishError(Problem.PREVIEW_LIMIT, message)
