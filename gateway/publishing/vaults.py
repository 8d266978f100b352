"""Rendering notes or a document into a source. Notes may be private, so none is stored as sent."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gateway.concurrency import for_each, in_thread, together
from gateway.errors import DamagedObject, Problem, PublishError
from gateway.publishing.builder import SiteSource
from gateway.publishing.commit import HeadFacts
from gateway.publishing.renders import in_child
from gateway.publishing.site import OpenSite
from gateway.publishing.uploads import collect, find_plan, not_uploaded
from gateway.render.content import Content
from gateway.render.markdown.options import MEMO, RECORD, Attachment, RenderedVault, VaultOptions
from gateway.site.artifact import (
    MAX_FILE_BYTES,
    Artifact,
    ArtifactFile,
    checked_artifact,
    file_of,
)
from gateway.site.content_types import is_note
from gateway.site.contract import WORKER_BYTES, WORKER_FILES
from gateway.site.keys import UPLOAD
from gateway.versions.packed import PackedVersion
from gateway.versions.version import FileSpan

MAX_PATH = 512
MAX_UPLOAD_BYTES = 32 * 2**20
MAX_TEXT_BYTES = 64 * 2**20  # of all the notes, which the renderer holds together

_BAD_PATH = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]|(\A|/)(\.|/|\Z)")


class Vault(NamedTuple):
    """Notes and attachments that the server renders."""

    digest: str | None  # names an uploaded manifest; without one, `files` has them
    files: Mapping[str, bytes | str]  # each path's bytes, or the id of its presigned upload
    options: VaultOptions
    origin: str


def check_vault_path(path: str) -> None:
    if len(path) > MAX_PATH or _BAD_PATH.search(path):
        raise PublishError(
            Problem.BAD_FILES,
            f"{path[:MAX_PATH]!r} cannot be in a vault: a path has up to {MAX_PATH} characters, no "
            "backslash or control character, and no part that is empty or starts with a dot",
        )


def check_vault(files: Sequence[ArtifactFile]) -> None:
    for file in files:
        check_vault_path(file.path)
    # The number of notes is limited later, by the renderer, once they have been selected.
    if sum(file.size for file in files if is_note(file.path)) > MAX_TEXT_BYTES:
        reason = f"The vault's notes are over {MAX_TEXT_BYTES // 2**20} MiB together"
        raise PublishError(Problem.SITE_TOO_LARGE, reason)


async def render_vault(site: OpenSite, vault: Vault, *, is_preview: bool) -> SiteSource:
    plan = await find_plan(site, "vault", vault.digest) if vault.digest else None
    async with site.renders.turn(site.actor.tenant):
        if not is_preview:
            await site.spend("publishes")
        if plan:
            files = await collect(site.packs, "vault", plan)
        else:
            files = await _sent_files(site, vault.files)
        await in_thread(check_vault, files)
        is_fresh = bool(plan and plan.fresh)
        reading = site.packs.bodies([file for file in files if is_note(file.path)])
        notes, live = await together(reading, _read_live(site, is_fresh=is_fresh))
        others = {file.path: file for file in files if file.path not in notes}
        attachments = {path: Attachment(file.size, file.sha256) for path, file in others.items()}
        rendered: RenderedVault = await in_child(
            "gateway.render.markdown.vault:render_vault",
            [notes, attachments, vault.options, site.address.path, vault.origin, live],
        )
        before = await base.files("build") if rendered.kept and (base := await site.live()) else ()
        artifact = await in_thread(_artifact_of, rendered, others, before)
    # A vault within one request may grow only into what the Worker would serve.
    if not plan and (len(artifact.files) > WORKER_FILES or artifact.size > WORKER_BYTES):
        largest = max(artifact.files, key=lambda file: file.size).path
        raise PublishError(
            Problem.SITE_TOO_LARGE,
            f"`files` may render to {WORKER_FILES:,} files and {WORKER_BYTES // 2**20} MiB, "
            f"and the largest here is {largest!r}: send a vault's manifest instead",
        )
    await site.spend("emitted_bytes", artifact.size)
    title, issues = vault.options.title, rendered.issues
    about = HeadFacts(rendered.source_digest, title, rendered.notes, rendered.skipped_assets)
    return SiteSource("rendered", artifact, about, issues=issues, vault=vault.digest, plan=plan)


async def render_document(site: OpenSite, content: Content) -> SiteSource:
    files, issues = {}, []
    if content.document:
        async with site.renders.turn(site.actor.tenant):
            function = "gateway.render.document.site:render_document"
            files, issues = await in_child(function, [content])
    artifact = await in_thread(lambda: checked_artifact([file_of(*each) for each in files.items()]))
    await site.spend("emitted_bytes", artifact.size)
    about = HeadFacts(artifact.source_digest, content.site_title or None)
    return SiteSource("rendered", artifact, about, issues=issues)


async def _sent_files(site: OpenSite, sent: Mapping[str, bytes | str]) -> list[ArtifactFile]:
    inline = {path: it for path, it in sent.items() if isinstance(it, bytes)}
    files = await in_thread(lambda: [file_of(*each) for each in inline.items()])
    for path in (each for each in sent if each not in inline):
        if not (file := await site.records.as_file(UPLOAD(site.address.key8, sent[path]), path)):
            raise not_uploaded(path)
        files.append(file)
    return files


async def _read_live(site: OpenSite, *, is_fresh: bool) -> dict[str, bytes]:
    """Reads the records from which notes keep their addresses, and the memo to keep pages by."""
    if (live := await site.live()) is None or live.record.kind == "prebuilt":
        return {}
    may_keep = isinstance(live, PackedVersion) and live.record.kind == "rendered" and not is_fresh
    found: dict[str, bytes] = {}

    async def read(paths: Sequence[str]) -> None:
        bodies = await live.read([FileSpan(path, 0, MAX_FILE_BYTES) for path in paths])
        found.update((path, body) for path, body in zip(paths, bodies, strict=True) if body)

    async def salvage(path: str) -> None:
        with suppress(DamagedObject):
            await read([path])

    wanted: list[str] = []
    try:
        wanted += filter(RECORD.fullmatch, await live.paths())
        await read([*wanted, MEMO] if may_keep else wanted)
    except DamagedObject:
        if not is_fresh:  # `--fresh` must be able to replace a damaged version.
            raise
        await for_each(wanted, salvage)
    return found


def _artifact_of(
    site: RenderedVault, attachments: Mapping[str, ArtifactFile], live: Sequence[ArtifactFile]
) -> Artifact:
    files = [file_of(path, body) for path, body in site.files.items()]
    for path, asset in site.assets.items():
        attachment = attachments[asset.source_path]
        files.append(attachment._replace(path=path, content_type=asset.content_type))
    by_path = {file.path: file for file in live}
    return checked_artifact(files, [by_path[path] for path in site.kept])
