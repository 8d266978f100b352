"""Rendering, each time in a process of its own, so that it cannot stall or crash ours."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

from gateway.concurrency import Semaphores, for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import Holder, Shares
from gateway.publishing.build.sources import Source
from gateway.publishing.files.flat import body_of
from gateway.publishing.files.vaults import check_vault
from gateway.render.content import Content
from gateway.render.errors import RenderError
from gateway.render.markdown.options import Attachment, RenderedVault, VaultOptions
from gateway.site.artifact import Artifact, ArtifactFile, checked_artifact, file_of
from gateway.site.content_types import is_note

MAX_RUNNING = 2
MAX_SECONDS = 180

# -P: a `gateway` folder in the working directory must not stand in for this package.
_COMMAND = (sys.executable, "-P", "-m", "gateway.publishing.build.child")


class RenderQueue:
    def __init__(self, scratch: Path | None = None) -> None:
        self.scratch = scratch  # for temporary files, if not the system's folder
        self._places = Shares("renders", trusted=36, untrusted=16)
        self._turns = Semaphores()
        self._untrusted = asyncio.Semaphore(MAX_RUNNING - 1)
        self._running = asyncio.Semaphore(MAX_RUNNING)

    @asynccontextmanager
    async def turn(self, holder: Holder) -> AsyncIterator[None]:
        """Held while a site is read as well as rendered, which bounds the memory of both.

        A holder has no more in the common line than could run at once, so holders take turns.
        """
        own_line = self._turns.of(holder.name, MAX_RUNNING if holder.trusted else 1)
        with self._places.hold(holder):
            async with (
                own_line,
                nullcontext() if holder.trusted else self._untrusted,
                self._running,
            ):
                yield


async def render_vault(
    files: Sequence[ArtifactFile],
    options: VaultOptions,
    base_path: str,
    origin: str,
    live_docs: bytes | None = None,
) -> Source:
    await in_thread(check_vault, files)
    notes = {file.path: b"" for file in files if is_note(file.path)}
    others = {file.path: file for file in files if file.path not in notes}

    async def read(note: ArtifactFile) -> None:
        notes[note.path] = await body_of(note)

    await for_each((file for file in files if file.path in notes), read)
    attachments = {path: Attachment(file.size, file.sha256) for path, file in others.items()}
    site: RenderedVault = await in_child(
        "gateway.render.markdown.vault:render_vault",
        [notes, attachments, options, base_path, origin, live_docs],
    )
    artifact = await in_thread(_artifact_of, site, others)
    facts = (site.source_digest, options.title, site.notes, site.skipped_assets)
    return Source("rendered", artifact, *facts, site.issues)


async def render_content(content: Content) -> Source:
    files, issues = {}, []
    if content.document:
        files, issues = await in_child("gateway.render.document.site:render_document", [content])
    artifact = await in_thread(lambda: checked_artifact([file_of(*each) for each in files.items()]))
    title = content.site_title or None
    return Source("rendered", artifact, artifact.source_digest, title, issues=issues)


async def in_child(
    function: str, arguments: Sequence[object], descriptors: Sequence[int] = ()
) -> Any:
    """`function` is given by name, so that only the child imports it."""
    job = await in_thread(pickle.dumps, (function, arguments))
    try:
        # A session of its own keeps Ctrl-C from it, while the server finishes what is under way.
        child = await asyncio.create_subprocess_exec(
            *_COMMAND,
            str(MAX_SECONDS),
            stdin=PIPE,
            stdout=PIPE,
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:  # out of processes, memory or descriptors
        raise PublishError(Problem.BUSY, f"The renderer cannot start: {error.strerror}") from error
    assert child.stdin
    assert child.stdout
    try:
        if not child.stdin.is_closing():  # uvloop would raise, for a child that is dead already
            child.stdin.write(job)
        output = await child.stdout.read()
    finally:
        child.stdin.close()  # which ends a child that is still at work
        status = await child.wait()
    if status != 0:
        message = f"The renderer crashed, or needed over {MAX_SECONDS} s (status {status})"
        raise PublishError(Problem.RENDER_FAILED, message)
    outcome = await in_thread(pickle.loads, output)
    if isinstance(outcome, RenderError):
        raise PublishError(Problem.RENDER_FAILED, outcome.message, outcome.code)
    return outcome


def _artifact_of(site: RenderedVault, attachments: Mapping[str, ArtifactFile]) -> Artifact:
    files = [file_of(path, body) for path, body in site.files.items()]
    for path, asset in site.assets.items():
        attachment = attachments[asset.source_path]
        files.append(attachment._replace(path=path, content_type=asset.content_type))
    return checked_artifact(files)
