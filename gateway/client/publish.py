"""Publishing a build through the API, as a version, as a preview or as a dry run."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from gateway.client.folder import FolderOptions, slug_for
from gateway.client.pending import Change
from gateway.client.project import project_of
from gateway.client.remote import Json, Refused, Remote, given, preview_route
from gateway.client.upload import Baseline, Difference, Kind, Upload
from gateway.client.walk import Folder
from gateway.concurrency import Advance, Progress, silently
from gateway.errors import CommandError
from gateway.site.artifact import Artifact
from gateway.site.content_types import is_page
from gateway.site.rules import RULE_FILES

_REHEARSED_BYTES = 8 * 2**20  # A dry run sends this much of the changed pages to be checked.


class Publication(NamedTuple):
    """All that is said about a build, apart from its files."""

    slug: str
    members: Json  # of the request
    guards: Json  # more members, which a preview does not take
    kind: Kind = "artifact"
    fresh: bool = False

    @classmethod
    def of(cls, folder: Path, options: FolderOptions, **members: object) -> "Publication":
        kept = given(keepAssets=options.keep_assets or None, project=project_of(folder))
        guards = {"sameProject": options.slug is None, "allowNoIndex": options.allow_no_index}
        given_guards = {name: True for name, is_set in guards.items() if is_set}
        return cls(slug_for(folder, options.slug), given(**members) | kept, given_guards)


class Outcome(NamedTuple):
    reply: Json
    sent: int  # how many files were uploaded


async def read_baseline(remote: Remote, slug: str) -> Baseline:
    reply = await remote.call("GET", f"/sites/{slug}/fingerprints")
    return Baseline(reply["revision"], reply["fingerprints"])


async def hash_and_look(
    remote: Remote, slug: str, folder: Folder, progress: Progress, is_preview: bool
) -> tuple[Artifact, Baseline | None]:
    """Hashes the files while the site is read, so that a later publication is a conflict."""
    is_over = False

    def start(stage: str, total: int) -> Advance:
        def advance(done: int) -> None:
            if is_over:  # A bad token or Ctrl-C does not wait until a large folder has been read.
                raise asyncio.CancelledError
            shown(done)

        shown = progress(stage, total)
        return advance

    async def look() -> Baseline | None:
        try:
            return await read_baseline(remote, slug)
        except Refused as refusal:
            if is_preview and refusal.status == 403:
                return None  # A token for previews may not read the site, and need not.
            raise

    try:
        live, build = await asyncio.gather(look(), asyncio.to_thread(folder.hash, start))
    finally:
        is_over = True
    return build, live


async def publish_build(
    remote: Remote,
    publication: Publication,
    build: Artifact,
    live: Baseline,
    expect: int | None = None,
    progress: Progress = silently,
) -> Outcome:
    """Makes a build live in place of `live`. The receipt has the `details` of the new version."""
    slug, members, guards, kind, fresh = publication
    upload, present = Upload(remote, slug, kind, build, live, progress, fresh=fresh), live.revision
    while True:
        try:
            receipt = await Change(remote, slug).make(
                "PUT",
                members | guards | upload.members,
                present=present,
                expect=expect,
                deliver=upload.deliver,
                may_be_replaced=True,  # The retry of an older build leaves a newer one.
                params={"details": "true"},
            )
            return Outcome(receipt, len(upload.paths_sent))
        except Refused as refusal:
            # A numbered build loses only to a higher number, and not to an earlier finish.
            is_numbered = "sequence" in members and expect is None
            if not (is_numbered and refusal.code == "REVISION_CONFLICT"):
                raise explained(refusal, slug) from None
        present = await remote.revision(slug)


async def publish_preview(
    remote: Remote,
    publication: Publication,
    build: Artifact,
    live: Baseline | None,
    name: str,
    progress: Progress,
) -> Outcome:
    slug, members, _, kind, fresh = publication
    upload = Upload(remote, slug, kind, build, live, progress, fresh=fresh)
    route, body = preview_route(slug, name), members | upload.members
    reply = await upload.deliver(lambda more: remote.call("PUT", route, json=body | more))
    return Outcome(reply, len(upload.paths_sent))


async def rehearse(
    remote: Remote,
    publication: Publication,
    build: Artifact,
    live: Baseline | None,
    expect: int | None,
    preview: str | None,
) -> Json:
    """Asks what a publication would change, and whether it would be refused. No note is sent."""
    slug, members, guards, kind, _ = publication
    body = members | guards | given(expectedRevision=expect, preview=preview) | {kind: build.digest}
    if kind == "artifact":
        difference = Difference.of(build, live)
        body["changes"] = difference.manifest(_worth_checking(difference))
    try:
        return await remote.call("POST", f"/sites/{slug}/dry-run", json=body)
    except Refused as refusal:
        if not (refusal.code == "UPLOAD_MISSING" and live):
            raise
    return await rehearse(remote, publication, build, None, expect, preview)


def explained(refusal: Refused, slug: str) -> CommandError:
    """Returns the refusal, with the option that overrides it if there is one."""
    advice = {
        "OTHER_PROJECT": f"Choose another name with --slug, or replace it with --slug {slug}",
        "NO_HOME_PAGE": "--allow-no-index replaces it all the same",
    }.get(refusal.code)
    return CommandError(f"{refusal}. {advice}") if advice else refusal


def _worth_checking(difference: Difference) -> list[str]:
    """Returns the new files that a refusal could depend on: the rule files, and the pages."""
    paths, size = [], 0
    for file in (each for each in difference.files if each.path in difference.unknown):
        size += file.size if is_page(file.content_type) else 0
        if file.path in RULE_FILES or (is_page(file.content_type) and size <= _REHEARSED_BYTES):
            paths.append(file.path)
    return paths
