"""Checks that keep a mistaken or a late publication from replacing a good site.

Each is made against the head that the operation expects, so it still holds at the commit.
"""

from collections.abc import Sequence

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.build.listing import Span, listing_of
from gateway.publishing.commit.operations import HeadState, Site
from gateway.publishing.commit.versions import Version, Versions
from gateway.publishing.files.packs import Packs
from gateway.site.artifact import HOME_PAGE, ArtifactFile, home_page_in
from gateway.site.ledger import Provenance
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES

_VERSIONS_AT_ONCE = 100


async def check_sequence(site: Site, state: HeadState, provenance: Provenance) -> None:
    """Numbers never fall, so the latest version that has one has the highest."""
    start, limit, has_more = state.revision, 1, provenance.sequence is not None
    while has_more:
        versions, has_more = await Versions(site).page(state, start, limit)
        for version in versions:
            if version.provenance.sequence is not None:
                provenance.check_follows(version.provenance)
                return
            start, limit = version.number - 1, _VERSIONS_AT_ONCE


async def check_project(site: Site, state: HeadState, provenance: Provenance) -> None:
    """A site whose project is unknown may be replaced, or older sites could not be updated."""
    live = await Versions(site).of(state.head, with_index=False)
    if live and live.provenance.project not in (None, provenance.project):
        message = f"The live site {site.address.slug!r} was published from another project"
        raise PublishError(Problem.OTHER_PROJECT, message)


async def check_home_page(site: Site, state: HeadState, files: Sequence[ArtifactFile]) -> None:
    """`files` are the packed files that are to go live."""
    paths = {file.path for file in files}
    if HOME_PAGE in paths or not (live := await Versions(site).of(state.head)):
        return
    packs = Packs(site.namespace.storage, site.address)
    rules = {file.path: await packs.body(file.extents) for file in files if file.path in RULE_FILES}
    wanted = await in_thread(home_page_in, rules)
    if wanted and paths.isdisjoint(wanted) and await _has_home_page(site, live):
        message = f"The live site has a home page, and this build has no {HOME_PAGE}"
        raise PublishError(Problem.NO_HOME_PAGE, message)


async def _has_home_page(site: Site, version: Version) -> bool:
    listing = listing_of(site, version, "served")
    try:
        bodies = await listing.read([Span(name, 0, MAX_FILE_BYTES) for name in RULE_FILES])
        rules = {name: body for name, body in zip(RULE_FILES, bodies, strict=True) if body}
        if (wanted := await in_thread(home_page_in, rules)) is None:
            return True
        starts = await listing.read([Span(path, 0, 1) for path in wanted])
    except PublishError as error:
        if error.problem is not Problem.STORAGE_INVALID:
            raise
        return False  # It must be possible to replace a damaged version.
    return any(start is not None for start in starts)
