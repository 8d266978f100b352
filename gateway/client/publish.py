"""Publishing a build through the API, as a version, as a preview or as a dry run."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.client.folder import slug_for
from gateway.client.pending import PendingChange
from gateway.client.project import project_of
from gateway.client.remote import Json, Refused, Remote, given, preview_route
from gateway.client.upload import Baseline, Delta, Kind, Upload
from gateway.client.walk import Folder, FolderOptions
from gateway.concurrency import Advance, Progress, silently
from gateway.site.artifact import Artifact
from gateway.site.content_types import is_page
from gateway.site.rules import RULE_FILES

_REHEARSED_BYTES = 8 * 2**20  # A dry run sends this much of the changed pages to be checked.


@dataclass
class Publisher:
    """Publishes builds at one slug. It holds all that is said about them, apart from the files."""

    slug: str
    members: Json = field(default_factory=dict)  # Of each request.
    guards: Json = field(default_factory=dict)  # More members, which a preview does not take.
    kind: Kind = "artifact"
    fresh: bool = False
    progress: Progress = silently
    files_sent: int = 0  # Of the latest build.

    @classmethod
    def of(cls, folder: Path, options: FolderOptions, **members: object) -> Self:
        kept = given(keepAssets=options.keep_assets or None, project=project_of(folder))
        guards = {"sameProject": options.slug is None, "allowNoIndex": options.allow_no_index}
        given_guards = {name: True for name, is_set in guards.items() if is_set}
        return cls(options.slug or slug_for(folder), given(**members) | kept, given_guards)

    async def publish(
        self, remote: Remote, build: Artifact, live: Baseline, expect: int | None = None
    ) -> Json:
        """Makes a build live in place of `live`. The receipt has the new version's `details`."""
        upload = Upload(remote, self.slug, self.kind, build, live, self.progress, self.fresh)
        present = live.revision
        while True:
            try:
                receipt = await PendingChange(remote, self.slug).make(
                    "PUT",
                    self.members | self.guards | upload.members,
                    present=present,
                    expect=expect,
                    deliver=upload.deliver,
                    params={"details": "true"},
                )
                self.files_sent = len(upload.paths_sent)
                return receipt
            except Refused as refusal:
                # A numbered build loses only to a higher number, and not to an earlier finish.
                is_numbered = "sequence" in self.members and expect is None
                if not (is_numbered and refusal.code == "REVISION_CONFLICT"):
                    raise
            present = await remote.revision(self.slug)

    async def preview(self, remote: Remote, build: Artifact, live: Baseline, name: str) -> Json:
        upload = Upload(remote, self.slug, self.kind, build, live, self.progress, self.fresh)
        route, body = preview_route(self.slug, name), self.members | upload.members
        reply = await upload.deliver(lambda more: remote.call("PUT", route, json=body | more))
        self.files_sent = len(upload.paths_sent)
        return reply

    async def rehearse(
        self,
        remote: Remote,
        build: Artifact,
        live: Baseline,
        expect: int | None,
        preview: str | None,
    ) -> Json:
        """Asks what a build would change, and whether it would be refused. No note is sent."""
        body = self.members | self.guards | given(expectedRevision=expect, preview=preview)
        body[self.kind] = build.digest
        if self.kind == "artifact":
            delta = Delta.of(build, live)
            body["changes"] = delta.manifest(_worth_checking(delta))
        try:
            return await remote.call("POST", f"/sites/{self.slug}/dry-run", json=body)
        except Refused as refusal:
            if not (refusal.code == "UPLOAD_MISSING" and live.fingerprints):
                raise
        return await self.rehearse(remote, build, Baseline(), expect, preview)


async def read_baseline(remote: Remote, slug: str) -> Baseline:
    reply = await remote.call("GET", f"/sites/{slug}/fingerprints")
    return Baseline(reply["revision"], reply["fingerprints"])


async def hash_and_look(
    remote: Remote, publisher: Publisher, folder: Folder, is_preview: bool
) -> tuple[Artifact, Baseline]:
    """Hashes the files while the site is read, so that a later publication is a conflict."""
    is_over = False

    def start(stage: str, total: int) -> Advance:
        def advance(done: int) -> None:
            if is_over:  # A bad token or Ctrl-C does not wait until a large folder has been read.
                raise asyncio.CancelledError
            shown(done)

        shown = publisher.progress(stage, total)
        return advance

    async def look() -> Baseline:
        try:
            return await read_baseline(remote, publisher.slug)
        except Refused as refusal:
            if is_preview and refusal.status == 403:
                return Baseline()  # A token for previews may not read the site, and need not.
            raise

    try:
        live, build = await asyncio.gather(look(), asyncio.to_thread(folder.hash, start))
    finally:
        is_over = True
    return build, live


def _worth_checking(delta: Delta) -> list[str]:
    """Returns the new files that a refusal could depend on: the rule files, and the pages."""
    paths, size = [], 0
    for file in (each for each in delta.files if each.path in delta.unknown):
        size += file.size if is_page(file.content_type) else 0
        if file.path in RULE_FILES or (is_page(file.content_type) and size <= _REHEARSED_BYTES):
            paths.append(file.path)
    return paths
